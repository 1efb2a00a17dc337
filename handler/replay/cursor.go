package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/digest"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/wire"
)

// ErrMappingChanged refuses an input that the handler has had before under the
// same IDs, and read otherwise. Its rows would be found reused, or keep their old times.
// Reset the handler, use another, or set Options.Restart to go ahead.
var ErrMappingChanged = errors.New("this input has been replayed here with another mapping")

// cursor is how far a replay has come, and where that is stored. Each
// shard has a copy, so that one which loses some rows also loses the claim to have had them.
type cursor struct {
	format.ReplayCursor
	shards state.Shards // nil if the cursor is not stored
	ref    storage.Ref
}

// openCursor returns a cursor that is where the last replay of the input stopped, or else at its start.
func (r *run) openCursor(ctx context.Context) (*cursor, error) {
	input := r.source.info()
	shards, err := r.cursorShards(ctx)
	if err != nil {
		return nil, err
	}
	c := &cursor{
		ReplayCursor: format.ReplayCursor{
			Input: input.identity, Spec: input.reader.Spec(), End: input.last, Ends: input.ends,
		},
		shards: shards,
		ref:    format.CursorRef(r.cursorName()),
	}
	if r.committed.cursor != nil { // this run has come that far, though the store may not say so yet
		c.ReplayCursor = *r.committed.cursor
		return c, c.save(ctx)
	}
	last, err := c.load(ctx)
	if err != nil {
		return nil, err
	}
	if last != nil && !r.Restart {
		if err := r.resume(ctx, c, last); err != nil {
			return nil, err
		}
	}
	if r.valid == 0 { // a mapping that reads no row must not stand in the way of a better one
		c.shards = nil
	}
	if err := r.savePreset(ctx, c); err != nil {
		return nil, err
	}
	return c, c.save(ctx)
}

// cursorShards returns the handler's, or for a broker the store's own namespace, or nil if there is no store.
func (r *run) cursorShards(ctx context.Context) (state.Shards, error) {
	if r.engine != nil {
		return r.engine.Shards(ctx)
	}
	driver := driverOf(r.target.store)
	if driver == nil {
		return nil, nil
	}
	directory := state.Directory(driver)
	return state.Shards{directory}, driver.Check(ctx, directory.Name)
}

func (r *run) cursorName() rule.Digest {
	names := slices.Clone(r.source.info().names)
	if r.engine == nil {
		names = append(names, "", r.target.broker.subject)
		if named, ok := r.target.broker.sender.(fmt.Stringer); ok {
			names = append(names, named.String())
		}
	}
	if r.snapshot != nil {
		names = append(names, "", r.snapshot.Partition, r.snapshot.At.Format(time.RFC3339Nano))
	}
	return digest.Of(names...)
}

// resume moves c to where the last replay stopped, if that was of the same rows under the same mapping.
func (r *run) resume(ctx context.Context, c *cursor, last *format.ReplayCursor) error {
	if last.Input != c.Input || !reachesEnds(c.Ends, last.Ends) {
		if !last.Finished {
			r.notef("the input has changed since its replay was interrupted, so it is read from the start")
		}
		return nil
	}
	if changed, err := r.checkMapping(ctx, last.Spec, c.Spec); changed || err != nil {
		return err
	}
	if last.Finished || last.Rows == 0 {
		return nil
	}

	input := r.source.info()
	c.ReplayCursor = *last
	input.last = last.End
	input.ends = last.Ends
	r.summary.Resumed = last.Rows
	if input.first > last.Position+1 && !r.summary.StartMissing {
		r.summary.StartMissing = true
		r.notef("the stream has dropped messages since the replay was interrupted at number %d, and now starts at %d",
			last.Position, input.first)
	}
	return nil
}

// checkMapping compares two mappings of one input. It refuses a change that the handler would misjudge.
func (r *run) checkMapping(ctx context.Context, old, now *wire.Spec) (changed bool, err error) {
	if now.Preset != nil && old.Map == wire.NoMap && old.Fields.ID != "" && r.engine != nil {
		return true, fmt.Errorf("%w, whose IDs the preset may give to other content", ErrMappingChanged)
	}
	if old.Map != now.Map || old.Preset.String() != now.Preset.String() { // what a function does cannot be compared with anything
		r.notef("the mapping has changed, so the input is read from the start; rows that were settled before stay as they are")
		return true, nil
	}
	fieldChanges := fieldChangesOf(old.Fields, now.Fields)
	timeChanges := timeChangesOf(old.Fields, now.Fields)
	whereChanges := describeChanges([]setting{{"where", old.Fields.Where, now.Fields.Where}}) // which alters no message
	changes := slices.Concat(fieldChanges, timeChanges, whereChanges)
	if len(changes) == 0 {
		return false, nil
	}
	if hasSameIDs := old.Fields.ID == now.Fields.ID && r.engine != nil && r.snapshot == nil; hasSameIDs {
		if len(fieldChanges) > 0 {
			return true, fmt.Errorf("%w, so its rows would be taken for other messages with the same IDs: %s",
				ErrMappingChanged, strings.Join(fieldChanges, "; "))
		}
		if err := r.checkSameTimes(ctx, old, strings.Join(timeChanges, "; ")); err != nil {
			return true, err
		}
	}
	r.notef("the mapping has changed (%s), so the input is read from the start; "+
		"rows that were settled before stay as they are", strings.Join(changes, "; "))
	return true, nil
}

// checkSameTimes refuses a format or zone that gives a row another time than it had. The row
// would be a duplicate and keep the old one. Rows that could not be read before are no obstacle.
func (r *run) checkSameTimes(ctx context.Context, old *wire.Spec, change string) error {
	before, err := old.Reader(r.required())
	if err != nil {
		return err
	}
	var results []wire.Result // of the row
	return r.source.each(ctx, 0, func(it *item) error {
		if it.index == 0 {
			results = before.Read(results[:0], it.Raw)
		}
		if it.index >= len(results) || !it.isMessage() {
			return nil
		}
		if was := &results[it.index]; was.Err == nil && !was.Skipped && !was.Time.Equal(it.Time) {
			return fmt.Errorf("%w, so its rows, such as %s, would be duplicates and keep their old times: %s",
				ErrMappingChanged, it.place, change)
		}
		return nil
	})
}

func fieldChangesOf(old, now bus.Fields) []string {
	return describeChanges([]setting{
		{"ID", old.ID, now.ID},
		{"key", old.Key, now.Key},
		{"source", old.Source, now.Source},
		{"time", old.Time, now.Time},
		{"version", old.OrderBy, now.OrderBy},
		{"type", old.Type, now.Type},
		{"seq", old.Seq, now.Seq},
		{"deleted", old.Deleted, now.Deleted},
		{"data", old.Data, now.Data},
		{"rows", old.Rows, now.Rows},
		{"ignore", old.Ignore, now.Ignore},
	})
}

// timeChangesOf lists the changes that leave fingerprints as they are, since a message's time is no part of one.
func timeChangesOf(old, now bus.Fields) []string {
	name := func(zone *time.Location) string {
		if zone == nil || zone == time.Local { // which is not stored
			return ""
		}
		return zone.String()
	}
	return describeChanges([]setting{
		{"time format", old.TimeFormat, now.TimeFormat},
		{"zone", name(old.Zone), name(now.Zone)},
		{"repeated hour", string(old.RepeatedHour), string(now.RepeatedHour)},
	})
}

type setting struct{ name, old, now string }

func describeChanges(settings []setting) []string {
	spell := func(value string) string {
		if value == "" {
			return "unset"
		}
		return redact.Quote(value)
	}
	var changes []string
	for _, s := range settings {
		if s.old != s.now {
			changes = append(changes, fmt.Sprintf("%s was %s, and is now %s", s.name, spell(s.old), spell(s.now)))
		}
	}
	return changes
}

// load returns what is stored under the cursor's name, or nil. It has come only as far as every shard's copy.
func (c *cursor) load(ctx context.Context) (least *format.ReplayCursor, _ error) {
	startsAgain := false
	for _, ns := range c.shards {
		row, err := ns.Rows.Get(ctx, c.ref)
		if err != nil {
			return nil, state.InShard(ns.Shard, len(c.shards), err)
		}
		if row.Value == nil {
			startsAgain = true
			continue
		}
		stored, err := format.DecodeReplayCursor(row.Value)
		if err != nil {
			return nil, err
		}
		switch {
		case least == nil:
			least = stored
		case stored.Finished || stored.Input != least.Input:
			startsAgain = true
		case stored.Rows < least.Rows && !least.Finished:
			least = stored
		}
	}
	if least != nil && startsAgain {
		least.Rows = 0
	}
	return least, nil
}

func (c *cursor) save(ctx context.Context) error   { return c.write(ctx, c.Encode()) }
func (c *cursor) remove(ctx context.Context) error { return c.write(ctx, nil) }

func (c *cursor) write(ctx context.Context, value []byte) error {
	for _, ns := range c.shards {
		if err := ns.Rows.Write(ctx, storage.Set(c.ref, value)); err != nil {
			return state.InShard(ns.Shard, len(c.shards), err)
		}
	}
	return nil
}
