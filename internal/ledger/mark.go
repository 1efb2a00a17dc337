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
	rivalry     *Rivalry // nil if the message was applied

	attempts Attempts
}

// Rivalry is what a message that was not applied came up against.
type Rivalry struct {
	Key  string
	Time time.Time

	RivalID, RivalSource string
	RivalTime            time.Time
}

// Attempts is the history of an ID that has not settled.
type Attempts struct {
	Spent    int       // failures that count towards the limit, deaths included
	Deaths   int       // times that a process died with the message in hand
	FailedAt time.Time // of the last failure, counted or not
	Failure  string    // the start of its error

	// Lethal says that the message was given up on after a death, and
	// Unanswered that whoever sent it was not there to be told.
	Lethal, Unanswered bool

	// InHandUntil is stored before a transactional run of a message that has been
	// delivered before. Whoever finds it there after that time knows that the process died.
	InHandUntil time.Time

	ran        bool     // a run may have taken effect
	generation uint64   // of that run's idempotency key
	runs       uint64   // the record's count of runs, after that one
	cases      []string // open cases to close when the ID settles
}

// Afresh returns the history of a message that gets all its attempts again.
func (a *Attempts) Afresh() Attempts {
	return Attempts{ran: a.ran, generation: a.generation, runs: a.runs, cases: a.cases}
}

const mostFailureBytes = 500

// markVerdicts are stored by position.
var markVerdicts = []rule.Verdict{"", rule.Applied, rule.Stale, rule.Agreed, rule.Conflict, rule.Dismissed}

func (r *idRow) encode() []byte {
	e := newEncoder(28)
	e.byte(byte(slices.Index(markVerdicts, r.verdict)))
	if r.verdict != "" {
		e.byte(digestAlgorithm)
		e.flags(r.hasResult, r.rivalry != nil)
		e.int(r.settledAt.UnixMilli())
		e.digest(r.fingerprint)
		if v := r.rivalry; v != nil {
			e.string(v.Key)
			e.time(v.Time)
			e.id(v.RivalID)
			e.string(v.RivalSource)
			e.time(v.RivalTime)
		}
		return e.out
	}

	a := &r.attempts
	e.flags(a.ran, a.Lethal, a.Unanswered)
	e.count(a.Spent)
	e.count(a.Deaths)
	e.time(a.InHandUntil)
	e.time(a.FailedAt)
	e.string(clip(a.Failure, mostFailureBytes))
	e.uint(a.generation)
	e.uint(a.runs)
	e.strings(a.cases)
	return e.out
}

func decodeIDRow(value []byte) (r idRow, err error) {
	if value == nil {
		return r, nil
	}
	d := newDecoder("a mark", value)
	if r.verdict = decodeCode(&d, markVerdicts); r.verdict != "" {
		d.algorithm()
		var hasRivalry bool
		d.flags(&r.hasResult, &hasRivalry)
		r.settledAt, r.fingerprint = time.UnixMilli(d.int()).UTC(), d.digest()
		if hasRivalry {
			r.rivalry = &Rivalry{Key: d.string(), Time: d.time(), RivalID: d.id(), RivalSource: d.string(), RivalTime: d.time()}
		}
		return r, d.finish()
	}

	a := &r.attempts
	d.flags(&a.ran, &a.Lethal, &a.Unanswered)
	a.Spent, a.Deaths, a.InHandUntil, a.FailedAt, a.Failure = int(d.uint()), int(d.uint()), d.time(), d.time(), d.string()
	a.generation, a.runs, a.cases = d.uint(), d.uint(), d.strings()
	return r, d.finish()
}
