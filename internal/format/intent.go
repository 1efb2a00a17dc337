package format

import (
	"errors"
	"slices"
	"time"

	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// Intent is the message that is stored with a lease. If the holder crashes, whoever
// claims the key next finds it there and finishes it first.
type Intent struct {
	// Message's Fingerprint is stored only if there is a Decision, since otherwise
	// it follows from the rest. Its AnyTime and Rewinds are in the Decision.
	Message rule.Message
	Key     string

	// Respelled is set if the ID, as it was written, is not in its canonical spelling.
	// Format 1 never sets it. IDWithNumbers is then that ID, if it was written in JSON numbers.
	Respelled     bool
	IDWithNumbers string

	// FromLineForm is set if the message may be a row of an export.
	FromLineForm bool

	// These are as in state.Entry.
	Arrived      time.Time
	UnderTieRule bool
	Redelivered  bool

	Decision *DecisionRef
	Trace    Trace
}

// Append appends the encoded intent to out.
func (in *Intent) Append(out []byte) []byte {
	m := &in.Message
	e := encoder{slices.Grow(out, 16+len(in.Key)+contenderSize(&m.Contender))}
	e.byte(Version)
	e.byte(digestAlgorithm)
	e.string(in.Key)
	e.position(m.Position)
	if m.HasVersion() {
		e.time(in.Arrived)
	}
	e.contender(&m.Contender)
	e.digests(PartContents(m.Parts))
	e.flags(in.Decision != nil, len(in.Trace) > 0, in.Respelled, in.FromLineForm, in.UnderTieRule, in.Redelivered,
		m.RemovedFields != "")
	if m.RemovedFields != "" {
		e.string(m.RemovedFields)
	}
	if in.Respelled {
		e.string(in.IDWithNumbers)
	}
	if in.Decision != nil {
		e.decisionRef(in.Decision)
		e.digest(m.Fingerprint)
	}
	if len(in.Trace) > 0 {
		e.header(in.Trace)
	}
	return e.out
}

// DecodeIntent needs the handler's granularity to split the message into its parts again.
func DecodeIntent(value []byte, granularity *rule.Granularity) (Intent, error) {
	var in Intent
	m := &in.Message
	d := newDecoder("a message left with a lease", value)
	d.algorithm()
	in.Key = d.string()
	m.Position = d.position()
	if m.HasVersion() {
		in.Arrived = d.time()
	}
	m.Contender = d.contender()
	contents := d.digests()
	var hasDecision, hasTrace, removesFields bool
	d.flags(&hasDecision, &hasTrace, &in.Respelled, &in.FromLineForm, &in.UnderTieRule, &in.Redelivered, &removesFields)
	if removesFields {
		m.RemovedFields = d.string()
	}
	if in.Respelled {
		in.IDWithNumbers = d.string()
	}
	if hasDecision {
		in.Decision = d.decisionRef()
		m.Fingerprint = d.digest()
	}
	if hasTrace {
		in.Trace = d.header()
	}
	if err := d.finish(); err != nil {
		return in, err
	}
	return in, RestoreParts(m, granularity, contents)
}

// PartContents returns what must be stored of a message's parts. Their data can be split off
// again, but their digests depend on which fields are stamps, which only the message's reader knew.
func PartContents(parts []rule.Part) []rule.Digest {
	var contents []rule.Digest
	for i := range parts {
		contents = append(contents, parts[i].Content)
	}
	return contents
}

// UnfitParts takes the place of PartContents if a migration could not divide the message by the new groups.
func UnfitParts() []rule.Digest { return []rule.Digest{{}} }

var errUnfit = errors.New("a migration has changed the record's groups, and the message that was kept " +
	"does not fit them; have its source send the record anew, and dismiss the case")

// RestoreParts sets a message's parts from its data and their PartContents.
func RestoreParts(m *rule.Message, granularity *rule.Granularity, contents []rule.Digest) error {
	if len(contents) == 0 {
		return nil
	}
	if slices.Equal(contents, UnfitParts()) {
		return errUnfit
	}
	parts, err := wire.Split(m.Data, granularity)
	m.Parts = wire.WithRemovals(parts, m.Removed)
	if err != nil || len(m.Parts) != len(contents) {
		return &DamageError{"a message's list of fields " + damaged}
	}
	for i := range contents {
		m.Parts[i].Content = contents[i]
	}
	return nil
}
