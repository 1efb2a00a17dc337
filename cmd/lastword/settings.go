package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/lastword/lastword/dedupstore/memstore"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
)

// settingFlags are the Config of a handler with no code. One that is not given stays
// as it is stored, or a replay of one more file would change what counts in history.
type settingFlags struct {
	flags                       *pflag.FlagSet
	ties, seqScope, granularity string
	prefer, groups              []string
	nullIsAbsent, history       bool
	finalDeletes                bool
	shards                      int
}

func (f *settingFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.ties, "ties", "hold", "which value is current during a tie: `hold|converge`")
	flags.StringSliceVar(&f.prefer, "prefer", nil, "sources that win ties, best first, as `S,S`")
	flags.StringVar(&f.seqScope, "seq-scope", "source", "whose numbers compare: `source|record`")
	f.registerGranularity(flags)
	flags.BoolVar(&f.finalDeletes, "final-deletes", false,
		"keep a deleted record deleted, and make a case of each later update")
	flags.BoolVar(&f.history, "history", true, "keep every version; --history=false keeps only the latest")
	flags.IntVar(&f.shards, "shards", 1, "spread a new handler's keys over `N` shards, for a Redis Cluster")
}

func (f *settingFlags) registerGranularity(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.granularity, "granularity", "record", "what the last writer wins: `record|field`")
	flags.StringArrayVar(&f.groups, "group", nil,
		"fields or paths that are won together, as `NAME=FIELD,FIELD`; each of the others is won alone")
	flags.BoolVar(&f.nullIsAbsent, "null-is-absent", false,
		"per field, let a null or an empty cell leave the record untouched")
}

func (f *settingFlags) given() string {
	return firstGiven(f.flags, "ties", "prefer", "seq-scope", "granularity", "group", "null-is-absent",
		"final-deletes", "history", "shards")
}

func (f *settingFlags) check() error {
	config, err := f.config(context.Background(), nil)
	if err != nil {
		return err
	}
	return checkSettings(config)
}

// checkedGranularity returns a Config with only the flags of registerGranularity.
func (f *settingFlags) checkedGranularity() (c handler.Config, err error) {
	if err := f.parseGranularity(&c); err != nil {
		return c, err
	}
	return c, checkSettings(c)
}

func checkSettings(config handler.Config) error {
	if _, err := handler.NewRecordKeeper("flags", memstore.New(), config); err != nil {
		_, problem, _ := strings.Cut(err.Error(), "Config.")
		asFlags := strings.NewReplacer(
			"Groups", "--group",
			"Shards", "--shards",
			"NullIsAbsent", "--null-is-absent",
			"Granularity PerField", "--granularity field",
			"Granularity WholeRecord", "--granularity record",
		)
		return usagef("%s", asFlags.Replace(problem))
	}
	return nil
}

// config merges the flags with the stored settings. stored is nil for a new handler.
func (f *settingFlags) config(ctx context.Context, stored *state.Namespace) (c handler.Config, err error) {
	// A short lease, so that a replay that was killed does not hold up the next for long.
	c = handler.Config{Lease: 3 * time.Second, MaxInFlight: 4096, MaxInFlightBytes: 16 << 20}
	if err := f.parse(&c); err != nil || stored == nil || !stored.Schema.NoCode {
		return c, err
	}
	if !f.flags.Changed("shards") {
		c.Shards = stored.Schema.Shards
	}
	saved, err := stored.Rows.Get(ctx, format.PolicyRef)
	if err != nil || saved.Value == nil { // it was killed before it had saved any
		return c, err
	}
	was, err := format.DecodePolicy(saved.Value, &stored.Schema)
	if err != nil {
		return c, err
	}
	c.Precision = was.Precision
	c.MaxSkew = was.MaxSkew
	c.Retention = cmp.Or(was.Retention, handler.Forever)
	if !f.flags.Changed("ties") && was.Converge {
		c.Ties = handler.Converge
	}
	if !f.flags.Changed("prefer") {
		c.Prefer = was.Prefer
	}
	if !f.flags.Changed("seq-scope") && was.SeqAcrossSources {
		c.SeqScope = handler.SeqPerRecord
	}
	if !f.flags.Changed("final-deletes") {
		c.FinalDeletes = was.FinalDeletes
	}
	if !f.flags.Changed("history") {
		c.History = was.History
	}
	if g := &was.Granularity; g.PerField && firstGiven(f.flags, "granularity", "group", "null-is-absent") == "" {
		c.Granularity = handler.PerField
		c.Groups = format.FieldGroups(g)
		c.NullIsAbsent = g.NullIsAbsent
	}
	return c, nil
}

// The values of --ties, --seq-scope and --granularity.
var (
	tiePolicies   = map[string]handler.TiePolicy{"hold": handler.Hold, "converge": handler.Converge}
	seqScopes     = map[string]handler.SeqScope{"source": handler.SeqPerSource, "record": handler.SeqPerRecord}
	granularities = map[string]handler.Granularity{"record": handler.WholeRecord, "field": handler.PerField}
)

func (f *settingFlags) parse(c *handler.Config) error {
	c.History = f.history
	c.FinalDeletes = f.finalDeletes
	c.Shards = f.shards
	for _, source := range f.prefer {
		if source = strings.TrimSpace(source); source == "" || slices.Contains(c.Prefer, source) {
			return usagef("--prefer has an empty or repeated source: %q", f.prefer)
		}
		c.Prefer = append(c.Prefer, source)
	}
	var ok bool
	if c.Ties, ok = tiePolicies[f.ties]; !ok {
		return usagef("--ties must be hold or converge, not %q", f.ties)
	}
	if c.SeqScope, ok = seqScopes[f.seqScope]; !ok {
		return usagef("--seq-scope must be source or record, not %q", f.seqScope)
	}
	return f.parseGranularity(c)
}

func (f *settingFlags) parseGranularity(c *handler.Config) error {
	c.NullIsAbsent = f.nullIsAbsent
	c.Groups = map[string][]string{}
	for _, group := range f.groups {
		name, fields, _ := strings.Cut(group, "=")
		for field := range strings.SplitSeq(fields, ",") {
			if name, field = strings.TrimSpace(name), strings.TrimSpace(field); name == "" || field == "" {
				return usagef("--group must be like address=street,city, not %q", group)
			}
			c.Groups[name] = append(c.Groups[name], field)
		}
	}
	if !f.flags.Changed("granularity") {
		return nil
	}
	var ok bool
	if c.Granularity, ok = granularities[f.granularity]; !ok {
		return usagef("--granularity must be record or field, not %q", f.granularity)
	}
	return nil
}
