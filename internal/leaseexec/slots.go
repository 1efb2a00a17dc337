package leaseexec

// Slots limit the calls of the user's code. The executors of a handler's shards share them.
type Slots struct {
	calls      chan struct{} // a place for each call
	quarantine chan struct{} // one place, for messages that may be killing the process
}

// NewSlots allows concurrency calls at once.
func NewSlots(concurrency int) Slots {
	return Slots{calls: make(chan struct{}, concurrency), quarantine: make(chan struct{}, 1)}
}

// awaitStore calls wait, for a caller that holds a slot. If the handler has shards, it lends
// the slot out meanwhile, or the runs of one that is down could take the slots of all the others.
func (x *Executor) awaitStore(wait func() error) error {
	if x.cfg.Namespace.Schema.ShardCount() > 1 {
		<-x.slots
		defer func() { x.slots <- struct{}{} }()
	}
	return wait()
}
