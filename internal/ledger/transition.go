package ledger

import "github.com/lastword/lastword/internal/rule"

const mostReasonBytes = 4 << 10

// Open opens a case about one message, unless that has been done before.
func (s *Sheet) Open(c *Case) {
	stored := s.loadCase(c.ID)
	switch {
	case stored == nil:
		fresh := *c // c may be opened again if this commit is refused
		fresh.Contenders = []rule.Contender{c.Contenders[0]}
		s.putData(&fresh.Contenders[0], caseLockPrefix+c.ID, c.Time)
		s.create(&fresh)
	case stored.State.closed() && c.Kind.closesWithItsID():
		// The mark that closed it has expired, and the message is back.
		stored.Reason = clip(c.Reason, mostReasonBytes)
		s.move(stored, StateOpen)
	case stored.State == StateOpen && c.Kind == KindFailed:
		stored.Reason = clip(c.Reason, mostReasonBytes)
		s.put(caseRef(c.ID), stored.encode())
	}
}

func (s *Sheet) loadCase(id string) *Case {
	c, err := decodeCase(id, s.get(caseRef(id)))
	s.check(err)
	return c
}

func (s *Sheet) create(c *Case) {
	c.OpenedAt, c.Reason = s.clock().UTC(), clip(c.Reason, mostReasonBytes)
	s.move(c, StateOpen)
}

// revise gives a tie its head's contenders, and reopens it if it was closed.
func (s *Sheet) revise(tie *Case, head rule.Head) {
	tie.Contenders, tie.Stands = head.Contenders, head.Stands
	s.move(tie, StateOpen)
}

func (s *Sheet) supersede(c *Case, because string) {
	if c != nil && !c.State.closed() {
		c.ClosedBecause = because
		s.move(c, StateSuperseded)
	}
}

// move saves a case's next revision, and keeps the index and the outbox in step.
func (s *Sheet) move(c *Case, to State) {
	from := c.State
	if from != to && from != "" {
		s.put(c.indexRef(), nil)
	}
	c.State, c.UpdatedAt = to, s.clock().UTC()
	c.Revision++
	if from != to {
		s.put(c.indexRef(), newEncoder(0).out)
	}
	if from != to && to == StateOpen {
		c.ClosedBecause = ""
		s.announce(c)
	}
	s.put(caseRef(c.ID), c.encode())
}
