package amqpbus_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/amqpbus"
	"github.com/lastword/lastword/bus/bustest"
	"github.com/lastword/lastword/internal/testing/rabbitenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// The tests share one server, and some change its settings or kill it. So none is parallel.
func TestMain(m *testing.M) {
	defer rabbitenv.StopShared()
	m.Run()
}

var orders = amqpbus.Queue{Name: "orders", Exchange: "amq.topic", Bindings: []string{"orders.#"}}

func TestConformance(t *testing.T) {
	bustest.Run(t, func(t *testing.T) bustest.Queue {
		network := &network{vhost: rabbitenv.New(t)}
		return bustest.Queue{
			Subject: "orders.placed",
			Source:  func() bus.Source { return newBroker(t, network.dial).Source(orders) },
			Outage:  network.cut,
		}
	})
}

func newBroker(t *testing.T, dial func() (*amqp.Connection, error)) *amqpbus.Broker {
	broker := amqpbus.New(amqpbus.Config{Dial: dial, Exchange: "amq.topic"})
	t.Cleanup(func() { testenv.Must(t, broker.Close()) })
	return broker
}

// network makes connections that can be broken.
type network struct {
	vhost *rabbitenv.VHost
	wrap  func(net.Conn) net.Conn // may be nil

	mu    sync.Mutex
	conns []net.Conn
	isCut bool
}

func (n *network) dial() (*amqp.Connection, error) {
	return amqp.DialConfig(n.vhost.URL(), amqp.Config{
		Heartbeat: testenv.Patience,
		Dial: func(kind, address string) (net.Conn, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			if n.isCut {
				return nil, &net.OpError{Op: "dial", Net: kind, Err: errors.New("the network is cut")}
			}
			conn, err := net.Dial(kind, address)
			if err != nil {
				return nil, err
			}
			n.conns = append(n.conns, conn)
			if n.wrap != nil {
				conn = n.wrap(conn)
			}
			return conn, nil
		},
	})
}

func (n *network) cut() (restore func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isCut = true
	for _, conn := range n.conns {
		_ = conn.Close() // the client may have closed it
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.isCut = false
	}
}

// patiently returns a context for a call that should succeed, however slow the machine is.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func send(t *testing.T, sender bus.Sender, ids ...string) {
	t.Helper()
	for _, id := range ids {
		_, err := bus.NewPublisher(sender, "shop").Publish(patiently(t), "orders.placed",
			bus.Message{ID: id, Key: id, Data: []byte(`{}`)})
		testenv.Must(t, err)
	}
}

func subscribe(t *testing.T, source bus.Source) (bus.Subscription, error) {
	subscription, err := source.Subscribe(patiently(t), bus.Subscriber{Handler: "billing", Log: testenv.Quiet})
	if err == nil {
		t.Cleanup(func() { testenv.Must(t, subscription.Close()) })
	}
	return subscription, err
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got the error %v, want one that says %q", err, text)
		}
	}
}

// replica receives from a source, and takes one message each time that it is asked for the next.
type replica struct {
	t            *testing.T
	subscription bus.Monitored
	wanted       chan struct{}
	deliveries   chan bus.Delivery
	stopReceive  func() error
}

func startReplica(t *testing.T, source bus.Source) *replica {
	t.Helper()
	subscription, err := subscribe(t, source)
	testenv.Must(t, err)
	return receive(t, subscription)
}

func receive(t *testing.T, subscription bus.Subscription) *replica {
	r := &replica{
		t:            t,
		subscription: subscription.(bus.Monitored),
		wanted:       make(chan struct{}, 1),
		deliveries:   make(chan bus.Delivery, 1),
	}
	r.stopReceive = testenv.Background(t, func(ctx context.Context) error { return subscription.Receive(ctx, r) })
	return r
}

// Room keeps its offer open until it is taken, since a source asks again after an outage.
func (r *replica) Room(ctx context.Context) (messages, bytes int, err error) {
	select {
	case <-r.wanted:
		r.wanted <- struct{}{}
		return 1, 64 << 20, nil
	case <-ctx.Done():
		return 0, 0, ctx.Err()
	}
}

func (r *replica) Deliver(d bus.Delivery) {
	<-r.wanted
	r.deliveries <- d
}

func (r *replica) next() bus.Delivery {
	r.t.Helper()
	r.wanted <- struct{}{}
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	select {
	case d := <-r.deliveries:
		return d
	case <-ctx.Done():
		r.t.Fatal("no message has come")
		return nil
	}
}

func (r *replica) take(count int) (deliveries []bus.Delivery) {
	r.t.Helper()
	for range count {
		deliveries = append(deliveries, r.next())
	}
	return deliveries
}

// acknowledgeAll takes and acknowledges whatever comes until the test ends.
func (r *replica) acknowledgeAll() {
	testenv.Background(r.t, func(ctx context.Context) error {
		for {
			r.wanted <- struct{}{}
			select {
			case d := <-r.deliveries:
				d.Ack()
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (r *replica) stop() {
	r.t.Helper()
	testenv.Must(r.t, r.stopReceive())
	testenv.Must(r.t, r.subscription.Close())
}

func idOf(d bus.Delivery) string { return strings.Join(d.Envelope().Header[bus.HeaderID], ",") }

func awaitMessages(t *testing.T, vhost *rabbitenv.VHost, queue string, want int) {
	t.Helper()
	testenv.Eventually(t, queue+" has the expected number of messages", func() bool { return vhost.Messages(queue) == want })
}
