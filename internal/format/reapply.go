package format

import (
	"math"
	"strconv"
	"time"

	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/storage"
)

// ReapplyRequest asks a handler's consumers to run some of its records again.
//
// Whoever asks writes the request, and the consumer that holds ReapplyLock writes
// the progress, in another row. So neither has to wait for the other.
type ReapplyRequest struct {
	// Keys, sorted, are the records to choose from. If there are none, all records are.
	Keys []string

	// If From or To is set, only records that last ran at From or later, and before To, are chosen.
	From, To time.Time

	// Sources, if there are any, choose only records in which a message from one of them stands. They are sorted.
	Sources []string

	// Emit has what the runs emit published, as revisions of what the records have last emitted.
	Emit bool

	Rate float64 // records a second, or zero for no limit
	By   string

	// Occasion tells this request from an earlier one for the same records.
	Occasion string
}

// ByRecovery is the By of a request that undoes runs which the store has lost. Its runs always
// emit again, because what the lost runs emitted may stand in the next service.
const ByRecovery = "Lastword"

// ReapplyProgress is how far a ReapplyRequest has come.
type ReapplyProgress struct {
	Seen, Reapplied, Failed int
	Finished                bool

	// Emitters is how many of the chosen records have emitted before.
	Emitters int

	After    string // the last key that has been seen
	Occasion string // of the request
}

const (
	requestPrefix  = "q"
	progressPrefix = "p"
)

// ReapplyRequestsSpan covers all requests.
func ReapplyRequestsSpan() storage.Span { return storage.Prefix(reapplyTable, requestPrefix) }

// Ref names the request's row, which is the same for all of operators' requests that ask for the same.
func (r *ReapplyRequest) Ref() storage.Ref { return r.ref(requestPrefix) }

// ProgressRef names the row of the request's progress.
func (r *ReapplyRequest) ProgressRef() storage.Ref { return r.ref(progressPrefix) }

func (r *ReapplyRequest) ref(prefix string) storage.Ref {
	name := digest.Of(append([]string{InstantText(r.From), InstantText(r.To)}, r.Keys...)...)
	if r.Emit || len(r.Sources) > 0 {
		name = digest.Of(append([]string{strconv.FormatBool(r.Emit), string(name[:])}, r.Sources...)...)
	}
	if r.By == ByRecovery { // which must start from the first record, and so takes no other's place
		name = digest.Of(ByRecovery, r.Occasion, string(name[:]))
	}
	return storage.Ref{Table: reapplyTable, Key: prefix + string(name[:])}
}

// Encode returns the value of the request's row.
func (r *ReapplyRequest) Encode() []byte {
	e := newEncoder(64)
	e.strings(r.Keys)
	e.time(r.From)
	e.time(r.To)
	e.uint(math.Float64bits(r.Rate))
	e.string(r.By)
	e.string(r.Occasion)
	e.flags(r.Emit)
	e.strings(r.Sources)
	return e.out
}

// DecodeReapplyRequest returns nil for a row that is absent.
func DecodeReapplyRequest(value []byte) (*ReapplyRequest, error) {
	if value == nil {
		return nil, nil
	}
	d := newDecoder("a request to reapply", value)
	r := &ReapplyRequest{
		Keys:     d.strings(),
		From:     d.time(),
		To:       d.time(),
		Rate:     math.Float64frombits(d.uint()),
		By:       d.string(),
		Occasion: d.string(),
	}
	if len(value) > 0 && value[0] > 1 { // format 1 ends here
		d.flags(&r.Emit)
		r.Sources = d.strings()
	}
	return r, d.finish()
}

// Encode returns the value of the row at a request's ProgressRef.
func (p *ReapplyProgress) Encode() []byte {
	e := newEncoder(64)
	e.flags(p.Finished, p.Emitters > 0)
	if p.Emitters > 0 {
		e.count(p.Emitters)
	}
	e.count(p.Seen)
	e.count(p.Reapplied)
	e.count(p.Failed)
	e.string(p.After)
	e.string(p.Occasion)
	return e.out
}

// DecodeReapplyProgress returns no progress for a row that is absent.
func DecodeReapplyProgress(value []byte) (ReapplyProgress, error) {
	var p ReapplyProgress
	if value == nil {
		return p, nil
	}
	d := newDecoder("the progress of a request to reapply", value)
	var hasEmitters bool
	d.flags(&p.Finished, &hasEmitters)
	if hasEmitters {
		p.Emitters = int(d.uint())
	}
	p.Seen = int(d.uint())
	p.Reapplied = int(d.uint())
	p.Failed = int(d.uint())
	p.After = d.string()
	p.Occasion = d.string()
	return p, d.finish()
}
