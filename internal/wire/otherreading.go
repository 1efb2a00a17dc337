package wire

import (
	"encoding/json"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/rule"
)

// OtherReading is what a message would have been under another granularity, on which two things depend:
// whether a row of CSV has its empty cells, and whether data that is JSON inside a string is taken out of it.
type OtherReading struct {
	ID      string // which differs if it is derived from the row
	Content rule.Digest
}

// Requoted returns the reading of a message whose data is taken out of its string, or put in one.
// It returns nil if the data is neither a JSON object nor a string that holds one.
func Requoted(m bus.Message) *OtherReading {
	doc, err := jsonvalue.Parse(m.Data)
	if err != nil {
		return nil
	}
	defer doc.Release()
	object, err := doc.Root().Embedded()
	switch {
	case err != nil || object.Kind() != jsonvalue.Object:
		return nil
	case doc.Root().Kind() == jsonvalue.String:
		m.Data = object.Raw()
	default:
		m.Data, _ = json.Marshal(string(m.Data)) // a string cannot fail
	}
	p, err := new(Reader).Stamped(m)
	if err != nil {
		return nil
	}
	return &OtherReading{ID: m.ID, Content: p.Content}
}
