package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/finding"
	"github.com/lastword/lastword/internal/state"
)

// gapFinding is the problem of a shard that is not among those that can be read.
func gapFinding(ctx context.Context, shards []*state.Namespace, gap state.Gap) finding.Finding {
	if !errors.Is(gap, state.ErrNoShard) {
		return stored.Found(finding.Problem, gap.Error(), "check the network, and the server that has it")
	}
	if reason, _ := shards[0].RefusalOfGap(ctx, gap); reason != "" { // it is a problem either way
		return lostData.Found(finding.Problem, "the handler refuses to run: "+reason, checkpoint.Remedy(gap.Handler))
	}
	return lostData.Found(finding.Problem, gap.Error(),
		"bring back the server as it was, or start the service, which repairs the shard or says why it cannot")
}

// serverOf returns the faults of the server that has one of several shards, apart from those that Servers has found.
func (d *Doctor) serverOf(ctx context.Context, ns *state.Namespace) (faults []finding.Finding) {
	if ns.Schema.ShardCount() == 1 {
		return nil
	}
	findings, _, _ := d.inspect(ctx, ns.Location)
	for _, f := range findings {
		if f.Level != finding.OK && !slices.Contains(d.ofServer, f) {
			f.Text = ns.NameShard(f.Text)
			faults = append(faults, f)
		}
	}
	return faults
}

// worstOfShards makes a check of each shard that can be read, of the handler that ns is a shard of.
func worstOfShards(
	ctx context.Context, ns *state.Namespace, check func(*state.Namespace) (finding.Finding, error),
) (worst finding.Finding, _ error) {
	severity := []finding.Level{finding.OK, finding.Skipped, finding.Warning, finding.Problem}
	shards, err := state.FindAll(ctx, ns.Driver, ns.Name)
	for _, shard := range shards {
		f, err := check(shard)
		if err != nil {
			return finding.Finding{}, err
		}
		if f.Level != finding.OK || len(shards) < ns.Schema.ShardCount() {
			f.Text = shard.NameShard(f.Text)
		}
		if slices.Index(severity, f.Level) > slices.Index(severity, worst.Level) {
			worst = f
		}
	}
	return worst, err
}
