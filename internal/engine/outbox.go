package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/ledger"
)

// Announcements and emitted messages are published apart, so that trouble with
// the stream of one does not hold up the other.

// emptyOutbox has one replica at a time publish batches until list finds no
// more. A message leaves the outbox only after the broker has stored it.
func emptyOutbox[T any](ctx context.Context, e *Engine, lock string, list func(context.Context, int) ([]T, error), publish func(*ledger.Sheet, []T) error) error {
	const batch = 256
	for {
		// Looking first keeps an idle handler from writing.
		if waiting, err := list(ctx, 1); err != nil || len(waiting) == 0 {
			return err
		}
		err := e.exclusively(ctx, lock, func(sheet *ledger.Sheet) error {
			waiting, err := list(ctx, batch)
			if err != nil {
				return err
			}
			return publish(sheet, waiting)
		})
		if err != nil {
			return ignoreBusy(err)
		}
	}
}

func (e *Engine) announce(ctx context.Context, sender bus.Sender) error {
	return emptyOutbox(ctx, e, ledger.AnnouncementsLock, e.ledger.Announcements, func(sheet *ledger.Sheet, waiting []ledger.Announcement) error {
		for _, a := range waiting {
			if err := sender.Send(ctx, a.Envelope); err != nil {
				return err
			}
			sheet.Announced(a)
		}
		return nil
	})
}

// publishEmitted sends each key's messages one after another, and keys side by side.
func (e *Engine) publishEmitted(ctx context.Context, sender bus.Sender) error {
	const keysAtOnce = 16
	return emptyOutbox(ctx, e, ledger.EmittedLock, e.ledger.Unsent, func(sheet *ledger.Sheet, waiting []ledger.Unsent) error {
		byLane := map[string][]*ledger.Unsent{}
		for i := range waiting {
			byLane[waiting[i].Lane] = append(byLane[waiting[i].Lane], &waiting[i])
		}
		p := &publication{engine: e, sender: sender, sheet: sheet}
		var group errgroup.Group
		group.SetLimit(keysAtOnce)
		for _, lane := range byLane {
			group.Go(func() (err error) {
				for i := 0; i < len(lane) && err == nil; i++ {
					err = p.send(ctx, lane[i])
				}
				return err
			})
		}
		return group.Wait()
	})
}

// publication is the sending of one batch of emitted messages.
type publication struct {
	engine *Engine
	sender bus.Sender

	mu    sync.Mutex
	sheet *ledger.Sheet
}

func (p *publication) send(ctx context.Context, u *ledger.Unsent) error {
	envelope, stillUnsent, err := p.engine.ledger.Envelope(ctx, u)
	if !stillUnsent {
		return err
	}
	err = p.sender.Send(ctx, envelope)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.sheet.Sent(u)
	case errors.Is(err, bus.ErrUndeliverable):
		p.engine.cfg.Log.Warn("an emitted message goes to the anomalies queue", "case", p.sheet.Undeliverable(u, err.Error()), "error", err)
	default:
		return err
	}
	return nil
}

// flushOutbox publishes the last messages of a handler that is shutting down.
func (e *Engine) flushOutbox(ctx context.Context, sender bus.Sender) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if err := errors.Join(e.publishEmitted(ctx, sender), e.announce(ctx, sender)); err != nil {
		e.cfg.Log.Warn("what has not been published stays in the outbox, for the next replica", "error", err)
	}
}
