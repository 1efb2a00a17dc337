package state_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// sizedDriver has whatever size a test gives it.
type sizedDriver struct {
	storage.Driver
	bytes int64
	err   error
}

func (d *sizedDriver) Size(context.Context, string, []*storage.Table) (int64, error) {
	return d.bytes, d.err
}

func TestGrowthIsThatOfTheLastDay(t *testing.T) {
	ctx := t.Context()
	driver := &sizedDriver{Driver: testenv.Driver(memstore.New()), bytes: 5000}
	ns, err := state.Open(ctx, driver, "sized", format.Schema{}, state.Options{})
	testenv.Must(t, err)
	now := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	grow := func(hours int, bytesPerHour int64) {
		for range hours {
			testenv.Must(t, ns.SampleSize(ctx, now))
			now = now.Add(time.Hour)
			driver.bytes += bytesPerHour
		}
	}
	expect := func(when string, want state.Usage) {
		t.Helper()
		got, err := state.UsageOf(ctx, []*state.Namespace{ns}, now)
		if got != want || err != nil {
			t.Errorf("%s: %+v, %v; want %+v", when, got, err, want)
		}
	}

	testenv.Must(t, ns.SampleSize(ctx, now.Add(-time.Minute)))
	expect("after a minute", state.Usage{Bytes: 5000})
	testenv.Must(t, ns.Rows.Write(ctx, storage.Set(format.SizesRef, []byte{2, 0xff})))
	expect("with a damaged row", state.Usage{Bytes: 5000})
	testenv.Must(t, ns.SampleSize(ctx, now.AddDate(1, 0, 0))) // by a fast clock
	grow(2, 100)
	expect("after two hours", state.Usage{Bytes: 5200, BytesPerDay: 2400, Period: 2 * time.Hour})
	grow(72, -10)
	expect("after shrinking for days", state.Usage{Bytes: 4480, BytesPerDay: -240, Period: 24 * time.Hour})

	young, err := state.Open(ctx, driver, "young", format.Schema{}, state.Options{})
	testenv.Must(t, err)
	for other, want := range map[*state.Namespace]state.Usage{
		ns:    {Bytes: 8960, BytesPerDay: -480, Period: 24 * time.Hour},
		young: {Bytes: 8960},
	} {
		if got, err := state.UsageOf(ctx, []*state.Namespace{ns, other}, now); got != want || err != nil {
			t.Errorf("with %s as a second shard: %+v, %v; want %+v", other.Name, got, err, want)
		}
	}

	driver.err = errors.New("not permitted")
	grow(1, 0)
	expect("if the store does not say", state.Usage{})
}
