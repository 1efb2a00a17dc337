package storage

// Timeline stands for consecutive batches of one session, each of which the store has carried out on top of the
// one before. So a store that has one of them has all the earlier ones. Timelines are compared by their pointers.
type Timeline struct{ last Token }

// Next returns the timeline of the batch that has had a reply: t, or a new one if the store may lack some of t's.
// t may be nil. Only the session's sender may call it.
func (t *Timeline) Next(reply *Reply) *Timeline {
	if t == nil || reply.Previous != t.last {
		t = new(Timeline)
	}
	t.last = reply.Token
	return t
}
