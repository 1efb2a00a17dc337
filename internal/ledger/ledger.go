package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Errors from opening a ledger.
var (
	ErrMismatch  = errors.New("settings differ from those stored")
	ErrNoHandler = errors.New("the store has no such handler")
)

// Shape holds the settings that give stored rows their meaning, and so cannot
// change once a handler has state.
type Shape struct {
	Once bool

	// NoCode says that the handler's records are its heads, and nothing else
	// happens when a message is applied.
	NoCode bool
}

// TieSettings say whom a tie is brought to, and when.
type TieSettings struct {
	AnnounceAfter time.Duration
	AskSources    bool
}

// wholeRecord is the only granularity.
const wholeRecord = "record"

// Ledger is the state of one handler.
type Ledger struct {
	Name   string
	Shape  Shape
	Driver storage.Driver

	// Guard is the identity row as it was at opening. A random epoch in it
	// tells this state from any that is made after it has been lost.
	Guard storage.Row

	// Created says that Open found no state.
	Created bool

	// Ties is for the ledger's opener to set.
	Ties TieSettings

	epoch string
}

// Names go into NATS subjects and Redis keys.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckName says what is wrong with a handler's name, if anything.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("handler name %q must be 1 to 64 ASCII letters, digits, '-' and '_', starting with a letter or digit", name)
	}
	return nil
}

// Find opens an existing ledger for reading.
func Find(ctx context.Context, driver storage.Driver, name string) (*Ledger, error) {
	if err := CheckName(name); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoHandler, err)
	}
	values, err := driver.Get(ctx, name, []storage.Ref{identityRef})
	if err != nil {
		return nil, err
	}
	if values[0] == nil {
		return nil, fmt.Errorf("%w: %q", ErrNoHandler, name)
	}

	l := &Ledger{Name: name, Driver: driver, Guard: storage.Row{Ref: identityRef, Value: values[0]}}
	d := newDecoder("the identity of handler "+name, values[0])
	d.flags(&l.Shape.Once, &l.Shape.NoCode)
	if granularity := d.string(); granularity != wholeRecord {
		d.fail(fmt.Sprintf("has granularity %q, and this Lastword knows only %q", granularity, wholeRecord))
	}
	l.epoch = d.string()
	return l, d.finish()
}

// Open opens a ledger for writing, creating it if need be.
func Open(ctx context.Context, driver storage.Driver, name string, shape Shape) (*Ledger, error) {
	if err := driver.Check(ctx, name); err != nil {
		return nil, err
	}
	for created := false; ; {
		l, err := Find(ctx, driver, name)
		if err == nil {
			l.Created = created
			return l, l.Shape.mustEqual(shape)
		}
		if !errors.Is(err, ErrNoHandler) {
			return nil, err
		}
		if created, err = create(ctx, driver, name, shape); err != nil {
			return nil, err
		}
	}
}

// create writes the identity, unless another process is doing or has done so.
func create(ctx context.Context, driver storage.Driver, name string, shape Shape) (bool, error) {
	const lease, busyWait = 5 * time.Second, 10 * time.Millisecond
	listed := storage.Write{Row: storage.Row{Ref: storage.Ref{Table: handlersTable, Key: name}, Value: newEncoder(0).out}}
	listing := &storage.Batch{Namespace: directory, Session: rand.Text(), Number: 1, Commits: []storage.Commit{{Writes: []storage.Write{listed}}}}
	if _, err := driver.Exchange(ctx, listing); err != nil {
		return false, err
	}

	locks := []string{identityLock}
	claim := &storage.Batch{
		Namespace: name, Session: rand.Text(), Number: 1, Lease: lease,
		Claims: []storage.Claim{{Locks: locks}}, Reads: []storage.Ref{identityRef},
	}
	reply, err := driver.Exchange(ctx, claim)
	if err != nil {
		return false, err
	}
	if reply.Grants[0].Status != storage.Granted {
		time.Sleep(busyWait)
		return false, ctx.Err()
	}

	commit := storage.Commit{Locks: locks, Token: reply.Token}
	absent := reply.Values[0] == nil
	if absent {
		e := newEncoder(40)
		e.flags(shape.Once, shape.NoCode)
		e.string(wholeRecord)
		e.string(rand.Text())
		commit.Writes = []storage.Write{{Row: storage.Row{Ref: identityRef, Value: e.out}}}
	}
	reply, err = driver.Exchange(ctx, &storage.Batch{Namespace: name, Session: claim.Session, Number: 2, Commits: []storage.Commit{commit}})
	return err == nil && absent && reply.Held[0], err
}

func (stored Shape) mustEqual(wanted Shape) error {
	modes := map[bool]string{false: "Latest", true: "Once"}
	switch {
	case stored.NoCode && !wanted.NoCode:
		return fmt.Errorf("%w: it was created without code, as the command line does, so its marks are of messages "+
			"that no service has handled; give the service's handler another name", ErrMismatch)
	case wanted.NoCode && !stored.NoCode:
		return fmt.Errorf("%w: it belongs to a service, which would skip the messages marked here without having "+
			"handled them; use another name, or publish the messages to the service", ErrMismatch)
	case stored.Once != wanted.Once:
		return fmt.Errorf("%w: Mode is stored as %s, and is now %s; change it back, or use another name",
			ErrMismatch, modes[stored.Once], modes[wanted.Once])
	}
	return nil
}

// Verify returns storage.ErrEmptied if the state that l opened is gone.
func (l *Ledger) Verify(ctx context.Context) error {
	identity, err := l.get(ctx, identityRef)
	if err == nil && !bytes.Equal(identity.Value, l.Guard.Value) {
		return storage.ErrEmptied
	}
	return err
}

// Names lists a store's handlers, in byte order.
func Names(ctx context.Context, driver storage.Driver) ([]string, error) {
	var names []string
	for rows, err := range pages(ctx, driver, directory, storage.Span{Table: handlersTable}) {
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			names = append(names, row.Key)
		}
	}
	return names, nil
}
