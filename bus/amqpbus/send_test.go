package amqpbus_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/bus/amqpbus"
	"github.com/lastword/lastword/internal/testing/rabbitenv"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// get takes a message as a consumer that knows nothing of Lastword does.
func get(t *testing.T, vhost *rabbitenv.VHost, queue string) (d amqp.Delivery) {
	t.Helper()
	channel := vhost.Channel()
	testenv.Eventually(t, queue+" has a message", func() (found bool) {
		var err error
		d, found, err = channel.Get(queue, true)
		testenv.Must(t, err)
		return found
	})
	return d
}

func TestEachSendGetsItsOwnAnswer(t *testing.T) {
	vhost := rabbitenv.New(t)
	vhost.Declare("orders", "orders.#")
	broker := newBroker(t, vhost.Dial)
	const rounds = 30
	header := func(name, value string) map[string][]string { return map[string][]string{name: {value}} }
	refused := map[string]bus.Envelope{
		"no queue is bound":       {Subject: "unbound"},
		"the subject is 256":      {Subject: strings.Repeat("s", 256)},
		"the subject is not UTF":  {Subject: "orders.\xff"},
		"the name of a header is": {Subject: "orders.placed", Header: header(strings.Repeat("h", 256), "v")},
		"frame_max":               {Subject: "orders.placed", Header: header("h", strings.Repeat("v", 128<<10))},
	}
	var sends sync.WaitGroup
	wantRefused := func(e bus.Envelope, text string) {
		sends.Go(func() {
			err := broker.Send(patiently(t), e)
			wantError(t, err, text)
			if !errors.Is(err, bus.ErrUndeliverable) {
				t.Errorf("%v is not bus.ErrUndeliverable", err)
			}
		})
	}
	wantRefused(bus.Envelope{Subject: "orders.placed", Body: make([]byte, 16<<20+1)}, "larger than")
	for range rounds {
		for text, e := range refused {
			wantRefused(e, text)
		}
		sends.Go(func() {
			if err := broker.Send(patiently(t), bus.Envelope{Subject: "orders.placed"}); err != nil {
				t.Errorf("a good message beside bad ones: %v", err)
			}
		})
	}
	sends.Wait()
	awaitMessages(t, vhost, "orders", rounds)
}

func TestRefusalsThatMayPass(t *testing.T) {
	vhost := rabbitenv.New(t)
	declare(t, vhost, "full", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	vhost.Permit(".*", `^amq\.default$|^misspelt$`, ".*")
	for exchange, want := range map[string]struct {
		text            string
		isUndeliverable bool
	}{
		"":          {"it is full", false},
		"amq.topic": {"ACCESS_REFUSED", false},
		"misspelt":  {"no exchange 'misspelt'", true},
	} {
		broker := amqpbus.New(amqpbus.Config{Dial: vhost.Dial, Exchange: exchange})
		err := broker.Send(patiently(t), bus.Envelope{Subject: "full"})
		wantError(t, err, want.text)
		if errors.Is(err, bus.ErrUndeliverable) != want.isUndeliverable {
			t.Errorf("%v: want undeliverable to be %t", err, want.isUndeliverable)
		}
		testenv.Must(t, broker.Close())
		wantError(t, broker.Send(patiently(t), bus.Envelope{Subject: "full"}), "closed for good")
	}
}

func TestSubjectThatNamesNoQueue(t *testing.T) {
	broker := amqpbus.New(amqpbus.Config{Dial: rabbitenv.New(t).Dial})
	err := broker.Send(patiently(t), bus.Envelope{Subject: "misspelt"})
	wantError(t, err, bus.ErrUndeliverable.Error(), `there is no queue "misspelt"`)
	testenv.Must(t, broker.Close())
}

// A quorum queue that has lost its majority neither confirms a message nor refuses it.
func TestQueueThatDoesNotAnswerHoldsUpNoOtherSend(t *testing.T) {
	vhost := rabbitenv.New(t)
	vhost.Declare("orders", "orders.#")
	vhost.Declare("silent", "silent")
	broker := newBroker(t, func() (*amqp.Connection, error) { // which has room for one publish at a time
		return amqp.Dial(vhost.URL() + "?channel_max=2&heartbeat=120&connection_timeout=120000")
	})
	testenv.Must(t, broker.Send(patiently(t), bus.Envelope{Subject: "silent"}))

	const call = `{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<"silent">>)),
		sys:%s(amqqueue:get_pid(Queue), infinity)`
	vhost.Server.Eval(t, fmt.Sprintf(call, vhost.Name, "suspend"))
	defer vhost.Server.Eval(t, fmt.Sprintf(call, vhost.Name, "resume"))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := broker.Send(ctx, bus.Envelope{Subject: "silent"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	send(t, broker, "1")
}

// deafToDeclarations drops what it is given from the first declaration of a queue on.
type deafToDeclarations struct {
	net.Conn
	isDeaf *atomic.Bool
}

func (c deafToDeclarations) Write(frames []byte) (int, error) {
	const queueDeclare = "\x00\x32\x00\x0a\x00\x00" // the class, the method, and a reserved field
	if c.isDeaf.Load() || bytes.Contains(frames, []byte(queueDeclare)) {
		c.isDeaf.Store(true)
		return len(frames), nil
	}
	return c.Conn.Write(frames)
}

func TestSendKeepsItsTimeLimitWhileItDeclaresAQueue(t *testing.T) {
	vhost := rabbitenv.New(t)
	var isDeaf atomic.Bool
	for limit := 200 * time.Millisecond; !isDeaf.Load(); limit *= 2 { // a slow machine may not get that far in time
		network := &network{vhost: vhost, wrap: func(conn net.Conn) net.Conn { return deafToDeclarations{conn, &isDeaf} }}
		broker := newBroker(t, network.dial)
		broker.SetPublishTimeout(limit)
		noDeadline, cancel := context.WithCancel(t.Context())
		giveUp := time.AfterFunc(limit+testenv.Patience, cancel)
		err := broker.Send(noDeadline, bus.Envelope{Subject: amqpbus.AnomaliesQueue + ".billing"})
		giveUp.Stop()
		cancel()
		network.cut()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestOtherConsumersGetProperties(t *testing.T) {
	vhost := rabbitenv.New(t)
	vhost.Declare("orders", "orders.#")
	vhost.Declare("private", "private")
	e := bus.Message{ID: "id-1"}.Envelope("orders.placed")
	e.Header["Content-Type"] = []string{"application/json"}
	e.Header["CC"] = []string{"private", "other"}
	testenv.Must(t, newBroker(t, vhost.Dial).Send(patiently(t), e))

	d := get(t, vhost, "orders")
	if d.MessageId != "id-1" || d.ContentType != "application/json" || d.DeliveryMode != amqp.Persistent {
		t.Errorf("got %+v", d)
	}
	if count := vhost.Messages("private"); count > 0 {
		t.Errorf("the header CC has sent the message to another queue")
	}
}

func TestPropertiesAndTypedHeadersBecomeText(t *testing.T) {
	vhost := rabbitenv.New(t)
	r := startReplica(t, newBroker(t, vhost.Dial).Source(orders))
	at := time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)
	testenv.Must(t, vhost.Channel().Publish("amq.topic", "orders.placed", false, false, amqp.Publishing{
		MessageId: "m", CorrelationId: "c", ReplyTo: "r", Type: "t", AppId: "a", UserId: "guest", Timestamp: at,
		ContentType: "text/plain", ContentEncoding: "gzip",
		Headers: amqp.Table{
			"Sequence": int64(1) << 60, "Deleted": false, "bytes": []byte("b"), "float": 1e21, "none": nil, "time": at,
			"decimal": amqp.Decimal{Scale: 2, Value: -105}, "array": []any{"x", int8(2)},
			"x-death": []any{amqp.Table{"count": 1}}, "CC": []any{"elsewhere"}, "Lastword-Moved-Subject": "forged",
		},
	}))
	want := bus.Envelope{Subject: "orders.placed", Body: []byte{}, Sent: at.Add(time.Second), Header: map[string][]string{
		"Amqp-Message-Id": {"m"}, "Amqp-Correlation-Id": {"c"}, "Amqp-Reply-To": {"r"}, "Amqp-Type": {"t"},
		"Amqp-App-Id": {"a"}, "Amqp-User-Id": {"guest"}, "Amqp-Timestamp": {"2026-03-01T09:30:00Z"},
		"Amqp-Exchange": {"amq.topic"}, "Content-Type": {"text/plain"}, "Content-Encoding": {"gzip"},
		"Sequence": {"1152921504606846976"}, "Deleted": {"false"}, "bytes": {"b"}, "float": {"1000000000000000000000"},
		"none": {""}, "time": {"2026-03-01T09:30:00Z"}, "decimal": {"-1.05"}, "array": {"x", "2"},
		"x-death": {`{"count":1}`}, "cc": {"elsewhere"},
	}}
	for delivery := range 5 { // among which it is moved twice
		d := r.next()
		if got := d.Envelope(); !reflect.DeepEqual(got, want) {
			t.Fatalf("delivery %d:\n got %v\nwant %v", delivery, got, want)
		}
		d.Retry(0)
	}
}

func TestOwnMessagesAreKeptWithNoQueueBound(t *testing.T) {
	vhost := rabbitenv.New(t)
	vhost.Declare("everything", "#")
	broker := newBroker(t, vhost.Dial)
	for queue, subject := range map[string]string{
		amqpbus.AnomaliesQueue:    bus.AnomaliesSubjectPrefix + ".billing.failed",
		amqpbus.DoubleChecksQueue: bus.DoubleCheckSubject("billing", "shop"),
	} {
		for round := range 2 {
			id := fmt.Sprint(round)
			testenv.Must(t, broker.Send(patiently(t), bus.Message{ID: id}.Envelope(subject)))
			r := startReplica(t, broker.Source(amqpbus.Queue{Name: queue}))
			if d := r.next(); idOf(d) != id || d.Envelope().Subject != subject {
				t.Errorf("%s has %v", queue, d.Envelope())
			}
			r.stop()
			_, err := vhost.Channel().QueueDelete(queue, false, false, false)
			testenv.Must(t, err)
		}
	}
	if vhost.Messages("everything") > 0 {
		t.Error("they have reached a queue of the team's own exchange")
	}
}

func TestOwnQueueMayBeMadeBeforehand(t *testing.T) {
	vhost := rabbitenv.New(t)
	vhost.Permit("^orders", ".*", ".*")
	checkStart(t, vhost, orders, "make the topic exchange lastword and bind the queue lastword.anomalies")

	vhost.Permit(".*", ".*", ".*")
	channel := vhost.Channel()
	declare(t, vhost, amqpbus.AnomaliesQueue, quorumWith(amqp.Table{"x-max-length": 10}))
	testenv.Must(t, channel.ExchangeDeclare(amqpbus.OwnExchange, "topic", true, false, false, false, nil))
	testenv.Must(t, channel.QueueBind(amqpbus.AnomaliesQueue, "lastword.anomalies.#", amqpbus.OwnExchange, false, nil))

	vhost.Permit("^orders", `^(orders.*|lastword|amq\.default)$`, ".*")
	checkStart(t, vhost, orders, "")
	testenv.Must(t, newBroker(t, vhost.Dial).Send(patiently(t), bus.Envelope{Subject: "lastword.anomalies.billing.failed"}))
	awaitMessages(t, vhost, amqpbus.AnomaliesQueue, 1)
}
