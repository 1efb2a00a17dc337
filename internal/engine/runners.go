package engine

import (
	"slices"
	"sync"
)

// runners resumes the turns that the store has answered.
//
// A goroutine for each turn would be simpler, but thousands of them, each woken
// twice, cost more than the rest of the work. Here a runner takes one turn after
// another, and may block as long as it likes: whenever turns are waiting, a
// spare runner has been started and has not yet taken one. So there are about as
// many runners as processors, plus one for each turn that is blocked.
type runners struct {
	crew *crew

	mu    sync.Mutex
	ready []resumable
	taken int // of those
	spare bool
}

type resumable interface{ resume() }

func (r *runners) add(t resumable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ready = append(r.ready, t)
	r.keepSpare()
}

func (r *runners) keepSpare() {
	if len(r.ready) > r.taken && !r.spare {
		r.spare = true
		r.crew.start(r.run)
	}
}

func (r *runners) run() {
	for t := r.next(true); t != nil; t = r.next(false) {
		t.resume()
	}
}

func (r *runners) next(wasSpare bool) (t resumable) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wasSpare {
		r.spare = false
	}
	if len(r.ready) > r.taken {
		t, r.ready[r.taken] = r.ready[r.taken], nil
		r.taken++
	}
	if 2*r.taken >= len(r.ready) {
		r.ready, r.taken = slices.Delete(r.ready, 0, r.taken), 0
	}
	r.keepSpare()
	return t
}
