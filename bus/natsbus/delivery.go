package natsbus

import (
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/roster"
)

// held keeps unsettled deliveries from being delivered again, whether they are
// being handled or only waiting their turn.
type held struct {
	conn    *nats.Conn
	stop    chan struct{}
	stopped sync.WaitGroup

	mu         sync.Mutex
	deliveries roster.Roster[delivery]
	emptied    bool // the last has been settled since hasJustEmptied was last called
}

func newHeld(conn *nats.Conn, ackWait time.Duration) *held {
	h := &held{conn: conn, stop: make(chan struct{})}
	h.stopped.Go(func() {
		ticker := time.NewTicker(max(ackWait/5, time.Millisecond))
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				h.keepAlive()
			case <-h.stop:
				return
			}
		}
	})
	return h
}

func (h *held) add(m *nats.Msg) *delivery {
	d := &delivery{held: h, msg: m}
	h.mu.Lock()
	defer h.mu.Unlock()
	d.place = h.deliveries.Add(d)
	h.emptied = false
	return d
}

// hasJustEmptied reports true once for each time that every delivery has been settled.
func (h *held) hasJustEmptied() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	emptied := h.emptied
	h.emptied = false
	return emptied
}

var (
	ack        = []byte("+ACK")
	nak        = []byte("-NAK")
	inProgress = []byte("+WPI")
)

// keepAlive sends under the mutex: a signal that came after a Retry would
// replace its delay with the ack wait.
func (h *held) keepAlive() {
	if !h.conn.IsConnected() {
		return // signals would crowd acknowledgements out of the client's buffer
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for d := range h.deliveries.All() {
		if d.lingers {
			d.answer(inProgress)
		}
		d.lingers = true
	}
}

func (h *held) close() {
	close(h.stop)
	h.stopped.Wait()
}

type delivery struct {
	held    *held
	msg     *nats.Msg
	place   roster.Place
	lingers bool // it was held at the last tick too
}

func (d *delivery) Envelope() bus.Envelope {
	return envelopeOf(d.msg)
}

func envelopeOf(m *nats.Msg) bus.Envelope {
	envelope := bus.Envelope{Subject: m.Subject, Header: m.Header, Body: m.Data}
	if metadata, err := m.Metadata(); err == nil {
		envelope.Arrived = metadata.Timestamp.UTC()
	}
	return envelope
}

func (d *delivery) Redelivered() bool {
	metadata, err := d.msg.Metadata()
	return err != nil || metadata.NumDelivered > 1
}

func (d *delivery) Ack() { d.settle(ack) }

func (d *delivery) Retry(after time.Duration) {
	if after <= 0 {
		d.settle(nak)
	} else {
		d.settle(fmt.Appendf(nil, `%s {"delay":%d}`, nak, after))
	}
}

func (d *delivery) settle(answer []byte) {
	d.held.mu.Lock()
	d.held.deliveries.Remove(d, d.place)
	d.held.emptied = d.held.deliveries.Len() == 0
	d.held.mu.Unlock()
	d.answer(answer)
}

// answer ignores failure, after which the broker delivers the message again.
func (d *delivery) answer(answer []byte) { _ = d.held.conn.Publish(d.msg.Reply, answer) }
