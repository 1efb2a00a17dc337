package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/process"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

const (
	day     = 24 * time.Hour
	century = 100 * 365 * day
)

// resolve checks c and fills in its defaults.
func (c Config) resolve(code code) (cfg engine.Config, err error) {
	c = c.withDefaults()
	if err := c.check(); err != nil {
		return cfg, err
	}
	cfg = engine.Config{
		Ties:         state.TieSettings{AnnounceAfter: c.AnnounceAfter, AskSources: c.AskSources},
		Lease:        c.Lease,
		DrainTimeout: c.DrainTimeout,
		Shards:       c.Shards,
		DistinctFrom: slices.Clone(c.DistinctFrom),
		Concurrency:  c.Concurrency,
		Batch:        c.Batch,
		Coalesce:     c.Coalesce,
		Limits:       task.Limits{Tasks: c.MaxInFlight, Bytes: c.MaxInFlightBytes},
		ParkLimits:   c.parkLimits(),
		MaxWaiting:   c.MaxWaiting,
		StoreRetries: c.StoreRetries,
		Telemetry:    c.Telemetry.provider(),
	}
	if c.CaseRetention != Forever {
		cfg.CaseRetention = c.CaseRetention
	}
	if c.Observe != nil {
		cfg.Observe = func(o task.Outcome) { c.Observe(outcomeOf(o)) }
	}
	cfg.Config, err = c.processConfig(code)
	return cfg, err
}

func (c Config) processConfig(code code) (cfg process.Config, err error) {
	granularity, err := c.granularity()
	if err != nil {
		return cfg, err
	}
	cfg = process.Config{
		Policy: rule.Policy{
			Mode:             rule.Mode(c.Mode),
			ByVersion:        c.Order == ByVersion,
			IgnoresVersions:  c.Order == ByTime,
			FinalDeletes:     c.FinalDeletes,
			Converge:         c.Ties == Converge,
			HasTieRule:       c.SettleTie != nil,
			Prefer:           slices.Clone(c.Prefer),
			SeqAcrossSources: c.SeqScope == SeqPerRecord,
			Precision:        c.Precision,
			MaxSkew:          c.MaxSkew,
			Granularity:      granularity,
			History:          c.History,
			DigestOnly:       c.DigestOnly,
		},
		SettleTie:   c.SettleTie.bind(c.Decode),
		MaxAttempts: c.MaxAttempts,
		MinBackoff:  c.MinBackoff,
		MaxBackoff:  c.MaxBackoff,
		Timeout:     c.Timeout,
		Log:         c.Logger,
		Clock:       time.Now,
	}
	if c.Retention != Forever {
		cfg.Policy.Retention = c.Retention
	}
	if c.RecordRetention != Forever {
		cfg.Policy.RecordRetention = c.RecordRetention
	}
	if err := c.checkDigestOnly(granularity.PerField, code.decode != nil); err != nil {
		return cfg, err
	}
	if code.decode != nil {
		decoder := c.Decode
		cfg.Code = &task.Code{
			Decode:  func(m bus.Message) (task.Decoded, error) { return code.decode(m, decoder) },
			Run:     code.run,
			Bulk:    code.bulk,
			Routed:  code.routed,
			Ignores: code.ignores,
		}
	}
	if c.Current != nil {
		cfg.Current = func(ctx context.Context, key string) (bus.Message, error) {
			row, err := c.Current(ctx, key)
			m := bus.Message{
				Time: row.Time, Version: row.Version, Source: row.Source, Seq: row.Seq,
				Deleted: row.Deleted, Type: row.Type, Data: row.Data,
			}
			return m, err
		}
	}
	cfg.Reader, err = c.reader(process.RequiredStamps(&cfg.Policy))
	return cfg, err
}

const (
	defaultMaxInFlight      = 2048
	defaultMaxInFlightBytes = 16 << 20
)

// parkLimits bound the messages of hot keys that wait beyond MaxInFlight. There are none for someone who has
// lowered a limit, and so wants few messages held. Coalescing needs the whole of a backlog in its queue.
func (c Config) parkLimits() task.Limits {
	if c.MaxInFlight < defaultMaxInFlight || c.MaxInFlightBytes < defaultMaxInFlightBytes || c.Coalesce {
		return task.Limits{}
	}
	return task.Limits{Tasks: c.MaxInFlightBytes / 256, Bytes: c.MaxInFlightBytes}
}

func (c Config) withDefaults() Config {
	if c.Fields.OrderBy != "" && c.Mode != Once {
		c.Order = cmp.Or(c.Order, ByVersion)
	}
	if c.Mode != Latest {
		c.Retention = cmp.Or(c.Retention, Forever)
	} else {
		c.Retention = cmp.Or(c.Retention, 30*day)
	}
	if c.Mode != Once && c.Order != ByVersion {
		c.MaxSkew = cmp.Or(c.MaxSkew, time.Hour)
	}
	if c.Decode == nil {
		c.Decode = decodeJSON
	}
	c.CaseRetention = cmp.Or(c.CaseRetention, 90*day)
	c.RecordRetention = cmp.Or(c.RecordRetention, Forever)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 10)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(c.MinBackoff, 5*time.Minute))
	c.MinBackoff = cmp.Or(c.MinBackoff, max(min(c.MaxBackoff, time.Second), 1))
	c.MaxWaiting = cmp.Or(c.MaxWaiting, 100_000)
	c.Timeout = cmp.Or(c.Timeout, 5*time.Minute)
	c.Lease = cmp.Or(c.Lease, 30*time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 25*time.Second)
	c.Shards = cmp.Or(c.Shards, 1)
	c.Concurrency = cmp.Or(c.Concurrency, 64)
	c.Batch = cmp.Or(c.Batch, 1)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, max(defaultMaxInFlight, 2*c.Concurrency))
	c.MaxInFlightBytes = cmp.Or(c.MaxInFlightBytes, defaultMaxInFlightBytes)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

func (c Config) check() error {
	const maxCount = 1 << 30
	if c.Retention == Forever {
		c.Retention = century
	}
	if c.CaseRetention == Forever {
		c.CaseRetention = century
	}
	return cmp.Or(
		c.checkMode(),
		oneOf("Ties", int(c.Ties), "Hold", "Converge"),
		oneOf("SeqScope", int(c.SeqScope), "SeqPerSource", "SeqPerRecord"),
		c.checkPrefer(),
		c.checkTieRule(),
		c.checkOnce(),
		c.checkOrder(),
		within("Precision", c.Precision, 0, day),
		within("MaxSkew", c.MaxSkew, 0, Forever),
		within("Retention", c.Retention, time.Second, century),
		within("CaseRetention", c.CaseRetention, time.Second, century),
		within("RecordRetention", c.RecordRetention, time.Second, Forever),
		within("AnnounceAfter", c.AnnounceAfter, 0, century),
		within("MaxAttempts", c.MaxAttempts, 1, maxCount),
		within("MinBackoff", c.MinBackoff, 1, century),
		within("MaxBackoff", c.MaxBackoff, c.MinBackoff, century),
		within("MaxWaiting", c.MaxWaiting, 1, maxCount),
		within("Timeout", c.Timeout, time.Millisecond, century),
		within("Lease", c.Lease, 100*time.Millisecond, day),
		within("DrainTimeout", c.DrainTimeout, time.Millisecond, century),
		within("Shards", c.Shards, 1, format.MaxShards),
		within("Concurrency", c.Concurrency, 1, maxCount/2),
		within("Batch", c.Batch, 1, 1000),
		within("MaxInFlight", c.MaxInFlight, 1, maxCount),
		within("MaxInFlightBytes", c.MaxInFlightBytes, 1, math.MaxInt),
	)
}

func badSetting(field, problem string, args ...any) error {
	return errors.New("Config." + field + " " + fmt.Sprintf(problem, args...))
}

func within[T int | time.Duration](field string, value, least, most T) error {
	if value < least {
		return badSetting(field, "is %v, and must be at least %v", value, least)
	}
	if value > most {
		return badSetting(field, "is %v, and must be at most %v", value, most)
	}
	return nil
}

func oneOf(field string, value int, zero, one string) error {
	if value != 0 && value != 1 {
		return badSetting(field, "is %d, and must be %s or %s", value, zero, one)
	}
	return nil
}

func (c Config) checkPrefer() error {
	for i, source := range c.Prefer {
		if source == "" {
			return badSetting("Prefer", "has an empty source at index %d", i)
		}
		if slices.Contains(c.Prefer[:i], source) {
			return badSetting("Prefer", "lists %q twice", source)
		}
	}
	return nil
}

// checkOrder refuses the settings that are about times, if those order nothing.
func (c Config) checkOrder() error {
	const problem = "has no effect when the order is ByVersion, since times are then not compared"
	switch {
	case c.Order == ByVersion && c.MaxSkew != 0:
		return badSetting("MaxSkew", problem)
	case c.Order == ByVersion && c.Precision != 0:
		return badSetting("Precision", problem)
	case c.Order < 0 || c.Order > ByVersion:
		return badSetting("Order", "is %d, and must be ByTime or ByVersion", c.Order)
	}
	return nil
}

func (c Config) checkMode() error {
	switch {
	case c.Mode < Latest || c.Mode > Every:
		return badSetting("Mode", "is %d, and must be Latest, Once or Every", c.Mode)
	case c.Mode == Every && c.Coalesce:
		return badSetting("Coalesce", "skips runs, and mode Every runs every message")
	}
	return nil
}

// checkDigestOnly refuses the settings that need a record's data.
func (c Config) checkDigestOnly(isPerField, hasCode bool) error {
	switch {
	case !c.DigestOnly:
		return nil
	case !hasCode:
		return badSetting("DigestOnly", "would lose the data of a handler with no code, which has no other copy")
	case isPerField:
		return badSetting("DigestOnly", "cannot be used with PerField or Groups, which merge a message with the stored data")
	case c.History:
		return badSetting("DigestOnly", "cannot be used with History, which keeps the data of every version")
	case c.SettleTie != nil && c.Current == nil:
		return badSetting("DigestOnly", "needs Current beside SettleTie, to give the tie rule the data that stands")
	}
	return nil
}

// checkOnce refuses settings that would be ignored in silence.
func (c Config) checkOnce() error {
	for _, setting := range []struct {
		field string
		isSet bool
	}{
		{"Order", c.Order == ByVersion},
		{"Ties", c.Ties != Hold},
		{"SettleTie", c.SettleTie != nil},
		{"Prefer", len(c.Prefer) > 0},
		{"SeqScope", c.SeqScope != SeqPerSource},
		{"MaxSkew", c.MaxSkew != 0},
		{"Current", c.Current != nil},
		{"AskSources", c.AskSources},
		{"AnnounceAfter", c.AnnounceAfter != 0},
		{"Granularity", c.Granularity != 0},
		{"Groups", len(c.Groups) > 0},
		{"FinalDeletes", c.FinalDeletes},
		{"History", c.History},
		{"RecordRetention", c.RecordRetention != Forever},
		{"DigestOnly", c.DigestOnly},
		{"Coalesce", c.Coalesce},
	} {
		if c.Mode == Once && setting.isSet {
			return badSetting(setting.field, "has no effect in mode Once, which does not order messages")
		}
	}
	return nil
}
