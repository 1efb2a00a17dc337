package migrate_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/access"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// removing returns the second update of a record, with the header Removed-Fields.
func removing(fields, data string) bus.Envelope {
	e := update("m2", 2, data).Envelope("contacts")
	e.Header[bus.HeaderRemoved] = []string{fields}
	return e
}

// deliver has the handler return failure, which may be nil, for an envelope.
func (c *contacts) deliver(e bus.Envelope, failure error) {
	c.failWith(failure)
	_, err := c.replica.ProcessEnvelope(c.Context(), e)
	c.must(err)
	c.failWith(nil)
}

// finishPending retries the failed cases, and has a replica run whatever waits. It needs the clock of synctest.
func (c *contacts) finishPending() {
	for _, failed := range c.cases(conflicts.Failed, conflicts.Open) {
		c.decide(failed.ID, conflicts.Decision{Action: conflicts.Retry})
	}
	time.Sleep(time.Minute)
	stop := testenv.Background(c.outer, func(ctx context.Context) error { return c.replica.Maintain(ctx, nil) })
	time.Sleep(20 * time.Second)
	c.must(stop())
}

var errRefused = handler.Permanent(errors.New("refused"))

func TestPendingMessageRemovesTheFieldsThatItNames(t *testing.T) {
	t.Parallel()
	places := map[string]func(*contacts, bus.Envelope){
		"in a case": func(c *contacts, e bus.Envelope) { c.deliver(e, errRefused) },
		"waiting":   func(c *contacts, e bus.Envelope) { c.deliver(e, handler.RetryAfter(time.Minute)) },
		"in hand":   func(c *contacts, e bus.Envelope) { c.dieWith(testenv.WithExpiredLeases(c.store), e) },
	}
	const first = `{"a":1,"b":1,"n":{"x":1,"y":1}}`
	mapped := handler.Config{Map: func(e bus.Envelope) ([]bus.Message, error) {
		return []bus.Message{update(strings.Join(e.Header[bus.HeaderID], ""), 2, string(e.Body))}, nil
	}}
	for name, test := range map[string]struct {
		settings            []handler.Config
		removed, data, want string
	}{
		"from a group that it sets": {
			[]handler.Config{grouped("g=a,b"), perField}, "a", `{"b":2}`, `{"b":2,"n":{"x":1,"y":1}}`},
		"and not the rest of their old group": {
			[]handler.Config{grouped("g=a,b"), perField}, "a", `{"n":2}`, `{"b":1,"n":2}`},
		"with the rest of their new group": {
			[]handler.Config{perField, grouped("g=a,b")}, "a", `{"n":2}`, `{"n":2}`},
		"from an object": {
			[]handler.Config{perField, grouped("g=n.x")}, "n/x", `{"n":{"y":2}}`, `{"a":1,"b":1,"n":{"y":2}}`},
		"from a whole record": {
			[]handler.Config{whole, perField}, "a,n", `{"b":2}`, `{"b":2}`},
		"through a Map": {
			[]handler.Config{mapped, perField}, "a,n", `{"b":2}`, `{"b":2}`},
		"after two migrations": {
			[]handler.Config{perField, whole, perField}, "a", `{"n":2}`, `{"b":1,"n":2}`},
	} {
		for place, leave := range places {
			t.Run(name+"/"+place, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					config := test.settings[0]
					config.StoreRetries = true
					config.Lease = 5 * time.Second
					c := newContacts(t, testenv.Memory(t), config)
					c.process(update("m1", 1, first), handler.Applied)
					leave(c, removing(test.removed, test.data))
					for _, next := range test.settings[1:] {
						c.mustMigrate(next)
					}
					c.finishPending()
					c.wantRecord(test.want)
				})
			})
		}
	}
}

func TestPendingMessageWithAnUnreadableHeaderRefusesTheMigration(t *testing.T) {
	t.Parallel()
	c := newContacts(t, testenv.Memory(t), whole)
	c.deliver(removing("100%", `{"b":2}`), errRefused)
	_, err := c.migrate(perField)
	wantErrorWith(t, err, admin.ErrCannotMigrate, "not percent-encoded", c.cases(conflicts.Failed, conflicts.Open)[0].ID)
}

// Such a case is made from the record's heads, which keep no header.
func TestMessageThatAFastClockHasDisplacedStillRemovesItsFields(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		from, to            handler.Config
		fast, removed, want string
	}{
		"the whole record": {whole, perField, `{"a":1,"b":1}`, "a", `{"b":2}`},
		"a group":          {grouped("g=a,b"), perField, `{"a":1,"b":1}`, "a", `{"b":2}`},
		"a nested group":   {grouped("g=n.x,b"), grouped("g=n.x"), `{"b":1,"n":{"x":1,"y":1}}`, "n/x", `{"b":2,"n":{"y":1}}`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newContacts(t, testenv.Memory(t), test.from)
				fast, honest := update("fast", 0, test.fast), update("honest", 0, `{"b":2}`)
				fast.Time = time.Now().Add(30 * time.Minute)
				c.deliver(fast.Envelope("contacts"), errRefused)
				time.Sleep(2 * time.Minute)
				honest.Time = time.Now()
				e := honest.Envelope("contacts")
				e.Header[bus.HeaderRemoved] = []string{test.removed}
				c.deliver(e, nil)
				c.decide(c.cases(conflicts.Failed, conflicts.Open)[0].ID, conflicts.Decision{Action: conflicts.Retry})
				c.upkeep()

				c.mustMigrate(test.to)
				c.decide(c.cases(conflicts.Skew, conflicts.Open)[0].ID, conflicts.Decision{Action: conflicts.Apply})
				c.upkeep()
				c.wantRecord(test.want)
			})
		})
	}
}

// Send makes contacts the next service of another.
func (c *contacts) Send(ctx context.Context, e bus.Envelope) error {
	_, err := c.replica.ProcessEnvelope(ctx, e)
	return err
}

func TestOutboxNeedsNoConverting(t *testing.T) {
	t.Parallel()
	passOn := func(_ context.Context, m *handler.Message[[]byte]) error {
		return m.Emit("next", bus.Message{Data: m.Data})
	}
	for _, from := range []handler.Config{whole, perField, grouped("g=a,b")} {
		for _, to := range []handler.Config{whole, perField, grouped("g=a,c")} {
			c, next := newContacts(t, testenv.Memory(t), from), newContacts(t, testenv.Memory(t), perField)
			c.replica = testenv.NewHandler(t, "contacts", c.backend, passOn, c.config)
			c.process(update("m1", 1, `{"a":1,"b":1,"c":1}`), handler.Applied)
			c.deliver(removing("a", `{"b":2,"c":1}`), nil)
			c.mustMigrate(to)
			c.must(access.Unwrap(c.replica).Upkeep(t.Context(), next))
			next.wantRecord(`{"b":2,"c":1}`)
		}
	}
}
