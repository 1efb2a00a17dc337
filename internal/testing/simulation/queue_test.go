package simulation

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/checkpoint"
)

// stream is what JetStream has and membus lacks: positions, a consumer's progress, and
// copies of checkpoints. It survives every fault, and is guarded by the world's mutex.
type stream struct {
	messages     []bus.Envelope // the first has position 1
	acknowledged map[uint64]bool
	delivered    uint64
	checkpoints  map[string]savedCheckpoint // by the name of the queue
}

type savedCheckpoint struct {
	checkpoint.Checkpoint
	revision uint64
}

const queueName = "updates"

func newStream() stream {
	return stream{acknowledged: map[uint64]bool{}, checkpoints: map[string]savedCheckpoint{}}
}

// positionOf relies on no two messages arriving in the same nanosecond.
func (s *stream) positionOf(e bus.Envelope) uint64 {
	index := slices.IndexFunc(s.messages, func(other bus.Envelope) bool { return other.Arrived.Equal(e.Arrived) })
	return uint64(index + 1)
}

func (s *stream) progress() checkpoint.Progress {
	p := checkpoint.Progress{Delivered: s.delivered}
	p.StreamCreated, p.ConsumerCreated = 1, 1
	for s.acknowledged[p.Floor+1] {
		p.Floor++
	}
	return p
}

// askBroker carries a request to the broker, where serve runs under the world's mutex, and its answer back.
func askBroker[T any](ctx context.Context, p *process, serve func() (T, error)) (answer T, err error) {
	var none T
	if !p.pass(atBroker.before()) {
		return none, errNetwork
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	w := p.world
	f := p.fate("at "+string(atBroker), requestDropped, requestReplyLost, requestLate)
	w.locked(func() {
		switch f {
		case requestDropped:
		case requestLate:
			time.AfterFunc(p.dice("lateness").between(0, lease), func() {
				w.locked(func() { _, _ = serve() })
			})
		default:
			answer, err = serve()
		}
	})
	if !p.pass(atBroker.after()) || f != "" {
		return none, errNetwork
	}
	return answer, err
}

// witness is a process's way to the broker's copy of one series of checkpoints.
type witness struct {
	*process
	queue string
}

// keepingSender is for Maintain, which has no queue.
type keepingSender struct {
	source
	checkpoint.Keeper
}

func newKeepingSender(p *process) keepingSender {
	return keepingSender{source{p}, checkpoint.NewKeeper(func(series string) checkpoint.Witness {
		return witness{p, strings.TrimPrefix(series, handlerName)}
	})}
}

func (c witness) LoadCheckpoint(ctx context.Context) (checkpoint.Checkpoint, uint64, error) {
	saved, err := askBroker(ctx, c.process, func() (savedCheckpoint, error) {
		return c.world.stream.checkpoints[c.queue], nil
	})
	if err == nil {
		c.learn(saved.Checkpoint)
	}
	return saved.Checkpoint, saved.revision, err
}

func (c witness) SaveCheckpoint(ctx context.Context, next checkpoint.Checkpoint, revision uint64) error {
	w := c.world
	_, err := askBroker(ctx, c.process, func() (struct{}, error) {
		if w.stream.checkpoints[c.queue].revision != revision {
			w.seen[overtakenCheckpoint] = true
			return struct{}{}, checkpoint.ErrOvertaken
		}
		w.stream.checkpoints[c.queue] = savedCheckpoint{next, revision + 1}
		w.log(c.name, "saves checkpoint %d: floor %d, reread %+v", next.Number, next.Floor, next.Reread)
		if c.queue == "" {
			w.seen[checkpointOfProcess] = true
		}
		return struct{}{}, nil
	})
	if err == nil {
		c.learn(next)
	}
	return err
}

func (c witness) learn(confirmed checkpoint.Checkpoint) {
	c.world.locked(func() { c.checkpoint = confirmed })
}

var _ checkpoint.Queue = subscription{}

func (subscription) Name() string { return queueName }

func (s subscription) Progress(ctx context.Context) (checkpoint.Progress, error) {
	return askBroker(ctx, s.process, func() (checkpoint.Progress, error) { return s.world.stream.progress(), nil })
}

func (s subscription) Holds(ctx context.Context, _ checkpoint.Range) (bool, error) {
	return askBroker(ctx, s.process, func() (bool, error) { return !s.world.scenario.streamHasGaps, nil })
}

func (s subscription) Reread(ctx context.Context, r checkpoint.Range, use func(uint64, bus.Envelope) error) error {
	w := s.world
	for position := r.After + 1; position <= r.Through; position++ {
		if (position-r.After-1)%rereadBatch == 0 {
			if _, err := askBroker(ctx, s.process, func() (struct{}, error) { return struct{}{}, nil }); err != nil {
				return err
			}
		}
		var e bus.Envelope
		w.locked(func() {
			e = w.stream.messages[position-1]
			w.noteReread(s.process, position, e)
		})
		if err := use(position, e); err != nil {
			return err
		}
	}
	return nil
}

// rereadBatch is how many messages one request fetches.
const rereadBatch = 16

// noteReread needs the world's mutex.
func (w *world) noteReread(p *process, position uint64, e bus.Envelope) {
	w.log(p.name, "reads %s again, at position %d", e.Header[bus.HeaderID][0], position)
	if w.losses.count == 0 {
		w.violate(falseAlarm, "%s reads the stream again, though the store has lost nothing", p.name)
	}
	w.seen[rereadBy(w.scenario)] = true
}
