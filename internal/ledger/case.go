package ledger

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// Kind is what a case is about.
type Kind string

// The kinds.
const (
	KindTie           Kind = "tie"
	KindOverflow      Kind = "overflow"
	KindUncertain     Kind = "uncertain"
	KindFailed        Kind = "failed"
	KindInvalid       Kind = "invalid"
	KindReused        Kind = "reused"
	KindFuture        Kind = "future"
	KindExpired       Kind = "expired"
	KindUndeliverable Kind = "undeliverable"
)

// State is where a case is in its life.
type State string

// The states.
const (
	StateOpen       State = "open"
	StateDecided    State = "decided"
	StateResolved   State = "resolved"
	StateDismissed  State = "dismissed"
	StateSuperseded State = "superseded"
)

// Kinds and States are stored by position, which is also the order of listing.
var (
	Kinds  = []Kind{KindTie, KindOverflow, KindUncertain, KindFailed, KindInvalid, KindReused, KindFuture, KindExpired, KindUndeliverable}
	States = []State{StateOpen, StateDecided, StateResolved, StateDismissed, StateSuperseded}
)

func (k Kind) closesWithItsID() bool { return k == KindFailed || k == KindFuture }
func (s State) closed() bool         { return s != StateOpen && s != StateDecided }

// Case is an entry in the anomalies queue.
type Case struct {
	ID       string
	Kind     Kind
	State    State
	Revision int

	OpenedAt, UpdatedAt   time.Time
	Reason, ClosedBecause string

	// Key and Time are those of all the contenders.
	Key        string
	Time       time.Time
	Contenders []rule.Contender
	Stands     int

	// An invalid message keeps its envelope. The body is its contender's data.
	// An undeliverable one keeps its subject.
	Subject string
	Header  map[string][]string
}

// Needs returns what it takes to open a case that no entry's locks cover.
func (c *Case) Needs() Needs {
	return Needs{Locks: []string{caseLockPrefix + c.ID}, Rows: []storage.Ref{caseRef(c.ID)}}
}

var caseNamespace = uuid.MustParse("6c617374-776f-4264-8361-736573000001")

// caseID names a case after what it is about, so a repeat never opens another.
func (l *Ledger) caseID(kind Kind, about ...string) string {
	var e encoder
	for _, part := range append([]string{l.Name, string(kind)}, about...) {
		e.string(part)
	}
	return uuid.NewSHA1(caseNamespace, e.out).String()
}

func (l *Ledger) tieID(key string, at time.Time) string {
	const wholeRecordGroup = ""
	return l.caseID(KindTie, key, wholeRecordGroup, instant(at))
}

func (l *Ledger) entryCase(kind Kind, e *Entry, occasion, reason string) *Case {
	return &Case{
		ID:   l.caseID(kind, e.ID, string(e.Fingerprint[:]), occasion),
		Kind: kind, Key: e.Key, Time: e.Time, Contenders: []rule.Contender{e.Contender}, Reason: reason,
	}
}

// UncertainCase is for a run under token whose commit was refused.
func (l *Ledger) UncertainCase(e *Entry, token storage.Token, reason string) *Case {
	return l.entryCase(KindUncertain, e, strconv.FormatUint(uint64(token), 10), reason)
}

// InvalidCase keeps raw whole, beside the stamps that could be read from it.
func (l *Ledger) InvalidCase(raw bus.Envelope, read bus.Message, reason string) *Case {
	// Any header may be all that tells two such messages apart, except those
	// that tracing writes anew on every send.
	identity := maps.Clone(raw.Header)
	maps.DeleteFunc(identity, func(name string, _ []string) bool {
		return strings.EqualFold(name, "traceparent") || strings.EqualFold(name, "tracestate")
	})
	var e encoder
	e.header(identity)

	for _, stamp := range []*string{&read.ID, &read.Key, &read.Source, &read.Type} {
		*stamp = clip(*stamp, bus.MaxStampBytes)
	}
	if (bus.Message{Time: read.Time}).CheckLimits() != nil {
		read.Time = time.Time{}
	}
	read.Data = raw.Body
	return &Case{
		ID:   l.caseID(KindInvalid, raw.Subject, string(e.out), string(raw.Body)),
		Kind: KindInvalid, Key: read.Key, Time: read.Time, Reason: reason,
		Contenders: []rule.Contender{ContenderOf(&read, rule.Digest{})},
		Subject:    raw.Subject, Header: raw.Header,
	}
}

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most-len("...")], "") + "..."
}

// indexRef orders cases by state, then kind, then age.
func (c *Case) indexRef() storage.Ref {
	key := binary.BigEndian.AppendUint64(indexPrefix(c.State, c.Kind), uint64(c.OpenedAt.UnixNano()))
	return storage.Ref{Table: caseIndexTable, Key: string(key) + c.ID}
}

const indexKeyBeforeID = 2 + 8

func indexPrefix(state State, kind Kind) []byte {
	return []byte{byte(slices.Index(States, state)), byte(slices.Index(Kinds, kind))}
}

func (c *Case) encode() []byte {
	e := newEncoder(64 + len(c.Key) + len(c.Reason) + len(c.ClosedBecause) + contendersSize(c.Contenders))
	e.byte(digestAlgorithm)
	e.out = append(e.out, indexPrefix(c.State, c.Kind)...)
	e.count(c.Revision)
	e.time(c.OpenedAt)
	e.time(c.UpdatedAt)
	e.string(c.Reason)
	e.string(c.ClosedBecause)
	e.string(c.Key)
	e.time(c.Time)
	e.contenders(c.Contenders, c.Stands)
	e.string(c.Subject)
	e.header(c.Header)
	return e.out
}

// decodeCase returns nil for a row that is absent.
func decodeCase(id string, value []byte) (*Case, error) {
	if value == nil {
		return nil, nil
	}
	d := newDecoder("case "+id, value)
	d.algorithm()
	c := &Case{ID: id}
	c.State, c.Kind, c.Revision = decodeCode(&d, States), decodeCode(&d, Kinds), int(d.uint())
	c.OpenedAt, c.UpdatedAt = d.time(), d.time()
	c.Reason, c.ClosedBecause = d.string(), d.string()
	c.Key, c.Time = d.string(), d.time()
	c.Contenders, c.Stands = d.contenders()
	c.Subject, c.Header = d.string(), d.header()
	return c, d.finish()
}

func (e *encoder) header(header map[string][]string) {
	e.count(len(header))
	for _, name := range slices.Sorted(maps.Keys(header)) {
		e.string(name)
		e.count(len(header[name]))
		for _, value := range header[name] {
			e.string(value)
		}
	}
}

func (d *decoder) header() (header map[string][]string) {
	for range d.count() {
		if header == nil {
			header = map[string][]string{}
		}
		name := d.string()
		for range d.count() {
			header[name] = append(header[name], d.string())
		}
	}
	return header
}
