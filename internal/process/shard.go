package process

import (
	"fmt"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/task"
)

// ShardOf returns the shard that a message belongs in. ns is any of the handler's. Any shard will do for a skip.
func (p *Processor) ShardOf(ns *state.Namespace, in *Incoming) int {
	count := ns.Schema.ShardCount()
	if count == 1 || p.Skips(in) {
		return ns.Shard
	}
	ns.KeepKeySpelling(&in.Parsed)
	if in.Err == nil {
		return format.ShardOf(in.Key, in.ID, count)
	}
	raw, _ := in.Kept()
	return format.ShardOfCase(ns.InvalidCase(raw, &in.Parsed, nil, ""), count)
}

// runInOtherShard carries out a decision that has given its message a key of another shard. The two shards cannot
// commit together, so the message is settled there as if it had just arrived, and then the case is closed here.
// After a crash between the two, the message is a duplicate.
func (p *Processor) runInOtherShard(c *state.FullCase, entry *state.Entry, shard int, s *task.Submitter) CaseWork {
	ref := c.DecisionRef()
	if !c.Decision.Begun {
		return editCase(c, s, func(rows *state.WriteSet) error {
			rows.BeginElsewhere(ref)
			return nil
		})
	}
	t := task.ForEntry(task.Message, new(entry.WithoutDecision()), s)
	t.Shard = shard
	t.FromCase = ref
	t.CaseIsElsewhere = true
	tasks := []*task.Task{t}
	work := closeAfter(c, tasks, s, func(rows *state.WriteSet) {
		result := fmt.Sprintf("the message is %s, in the shard of its new key", t.Outcome.Verdict)
		rows.Resolve(ref, entry.Key, p.outcomeOfSeveral(tasks), result)
	})
	work.IsMoved = true
	return work
}
