package ledger

import (
	"slices"
	"time"

	"github.com/lastword/lastword/internal/rule"
)

// idRow is the row of a transaction ID: its mark once it has settled, and
// until then what has been tried.
type idRow struct {
	verdict     rule.Verdict // empty until settled
	settledAt   time.Time
	fingerprint rule.Digest
	hasResult   bool

	attempts Attempts
}

// Attempts is the history of an ID that has not settled.
type Attempts struct {
	Spent    int       // failures that count towards the limit, deaths included
	Deaths   int       // times that a process died with the message in hand
	FailedAt time.Time // of the last failure, counted or not

	// Lethal says that the message was given up on after a death, and
	// Unanswered that whoever sent it was not there to be told.
	Lethal, Unanswered bool

	// InHand is stored before a transactional run of a message that has been
	// delivered before. Whoever finds it still there knows that the process died.
	InHand bool

	ran        bool     // a run may have taken effect
	generation uint64   // of that run's idempotency key
	runs       uint64   // the record's count of runs, after that one
	cases      []string // open cases to close when the ID settles
}

// Afresh returns the history of a message that gets all its attempts again.
func (a *Attempts) Afresh() Attempts {
	return Attempts{ran: a.ran, generation: a.generation, runs: a.runs, cases: a.cases}
}

// markVerdicts are stored by position.
var markVerdicts = []rule.Verdict{"", rule.Applied, rule.Stale, rule.Agreed, rule.Conflict}

func (r *idRow) encode() []byte {
	e := newEncoder(28)
	e.byte(byte(slices.Index(markVerdicts, r.verdict)))
	if r.verdict != "" {
		e.byte(digestAlgorithm)
		e.flags(r.hasResult)
		e.int(r.settledAt.UnixMilli())
		e.digest(r.fingerprint)
		return e.out
	}

	a := &r.attempts
	e.flags(a.ran, a.Lethal, a.Unanswered, a.InHand)
	e.count(a.Spent)
	e.count(a.Deaths)
	e.time(a.FailedAt)
	e.uint(a.generation)
	e.uint(a.runs)
	e.count(len(a.cases))
	for _, id := range a.cases {
		e.string(id)
	}
	return e.out
}

func decodeIDRow(value []byte) (r idRow, err error) {
	if value == nil {
		return r, nil
	}
	d := newDecoder("a mark", value)
	if r.verdict = decodeCode(&d, markVerdicts); r.verdict != "" {
		d.algorithm()
		d.flags(&r.hasResult)
		r.settledAt, r.fingerprint = time.UnixMilli(d.int()).UTC(), d.digest()
		return r, d.finish()
	}

	a := &r.attempts
	d.flags(&a.ran, &a.Lethal, &a.Unanswered, &a.InHand)
	a.Spent, a.Deaths, a.FailedAt = int(d.uint()), int(d.uint()), d.time()
	a.generation, a.runs = d.uint(), d.uint()
	for range d.count() {
		a.cases = append(a.cases, d.string())
	}
	return r, d.finish()
}
