package format

// EmittedFields names the top-level fields of a message that a record's run has emitted.
type EmittedFields struct {
	Subject  uint32 // a hash
	OfRecord bool   // its data was the record's own, so Names is empty
	Names    []string
}

func (e *encoder) emittedFields(all []EmittedFields) {
	e.count(len(all))
	for _, fields := range all {
		e.uint32(fields.Subject)
		e.flags(fields.OfRecord)
		e.strings(fields.Names)
	}
}

func (d *decoder) emittedFields() (all []EmittedFields) {
	for range d.count() {
		fields := EmittedFields{Subject: d.uint32()}
		d.flags(&fields.OfRecord)
		fields.Names = d.strings()
		all = append(all, fields)
	}
	return all
}
