package migrate

import (
	"cmp"
	"context"
	"errors"

	"github.com/lastword/lastword/internal/checkpoint"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
)

// source is an old shard, and what a survey has found in it.
type source struct {
	*state.Namespace
	listed      *spool            // the rows that may have to move; nil in a dry run
	intents     map[string][]byte // by lock
	loss        checkpoint.Loss
	checkpoints map[string]checkpoint.Checkpoint // by queue
}

// claim says where other rows need a mark: see format.Placement.Marks.
type claim struct {
	shards      storage.ShardSet
	isExclusive bool
}

// visitor makes a storage.Visitor of functions. One that is nil does nothing.
type visitor struct {
	row    func(storage.Write) error
	intent func(lock string, intent []byte)
}

func (v visitor) Row(w storage.Write) error { return v.row(w) }

func (v visitor) Intent(lock string, intent []byte) error {
	if v.intent != nil {
		v.intent(lock, intent)
	}
	return nil
}

// survey reads all of the state, and changes nothing.
func (r *resharding) survey(ctx context.Context) error {
	for _, ns := range r.shards {
		s := &source{Namespace: ns, intents: map[string][]byte{}, checkpoints: map[string]checkpoint.Checkpoint{}}
		r.sources = append(r.sources, s)
		if err := r.surveySource(ctx, s); err != nil {
			return state.InShard(s.Shard, len(r.shards), err)
		}
	}
	r.summary.addSources(r.sources)

	// An earlier run may have moved a row, and not yet the marks that it claims.
	for _, target := range r.targets[min(1, len(r.targets)):] {
		_, err := target.Walk(ctx, visitor{row: func(w storage.Write) error {
			_, err := r.noteClaims(w.Row)
			return err
		}})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *resharding) surveySource(ctx context.Context, s *source) (err error) {
	if !r.dryRun {
		if s.listed, err = newSpool(); err != nil {
			return err
		}
	}
	const reportEvery = 10_000
	seen := 0
	last, err := s.Walk(ctx, visitor{
		row: func(w storage.Write) error {
			seen++
			if seen%reportEvery == 0 {
				r.report(seen, 0)
			}
			return r.surveyRow(s, w)
		},
		intent: func(lock string, intent []byte) { s.intents[lock] = intent },
	})
	r.lastToken = max(r.lastToken, last)
	return err
}

func (r *resharding) surveyRow(s *source, w storage.Write) error {
	if r.dryRun {
		if err := checkMovable(w.Row); err != nil {
			return err
		}
	}
	placement, err := r.noteClaims(w.Row)
	if err != nil {
		return refuse("%v", err)
	}
	if placement.Shards == 0 {
		return errors.Join(s.note(w.Row), r.summary.add(s, w))
	}

	moves := s.Shard != 0 || placement.Shards != storage.OnlyShard(0)
	if moves {
		r.counts.Moved++
	}
	// A mark that is in its place may yet be claimed, and a message that waits may have to be rewritten there.
	mayChange := moves || w.Table == format.MarksTable || w.Table == format.WaitingTable
	if r.dryRun || !mayChange {
		return nil
	}
	return s.listed.add(w)
}

func checkMovable(row storage.Row) error {
	err := format.Check(row)
	switch {
	case format.IsDamage(err):
		return nil
	case err != nil:
		return refuse("%v", err)
	case row.Table != format.CasesTable:
		return nil
	}
	// Such a retry runs under one idempotency key in its case's shard, and under another elsewhere.
	c, err := format.DecodeCase(row.Key, row.Value)
	if err != nil || c.State != format.StateDecided || c.Decision.Action != format.Retry || !c.Decision.Begun {
		return err
	}
	if c.Kind == format.KindInvalid || cmp.Or(c.Decision.Key, c.Key) != c.Key {
		return refuse("the retry of case %s has begun, and may be for another key; let its service finish that first", c.ID)
	}
	return nil
}

func (r *resharding) noteClaims(row storage.Row) (format.Placement, error) {
	placement, err := r.to.Place(row)
	for _, markKey := range placement.Marks {
		c := r.claims[markKey]
		r.claims[markKey] = claim{c.shards | placement.Shards, c.isExclusive || placement.OwnsMarks}
	}
	return placement, err
}

// note keeps a row if it is the shard's loss, or one of its checkpoints.
func (s *source) note(row storage.Row) (err error) {
	if queue, isCheckpoint := format.QueueOfCheckpoint(row.Ref); isCheckpoint {
		s.checkpoints[queue], err = format.DecodeCheckpoint(row.Value)
	} else if row.Ref == format.LossRef {
		s.loss, err = format.DecodeLoss(row.Value)
	}
	return err
}

// checkCaughtUp refuses a shard that has work left to do for its present keys, which the new shards would not do.
func (s *source) checkCaughtUp(ctx context.Context) error {
	const remedy = "start its service as it is, wait until that is healthy, and stop it again"
	var consumes, checkedSinceLoss bool
	for queue, c := range s.checkpoints {
		if c.Reread.Pending() || c.ReapplyDue || c.LostDiverted != 0 {
			return refuse("it has yet to repair a loss of data from the queue %q; %s", queue, remedy)
		}
		consumes = consumes || queue != ""
		checkedSinceLoss = checkedSinceLoss || (queue != "" && !s.loss.Accepts(c.Token))
	}
	if !consumes || checkedSinceLoss {
		return nil
	}
	// A replica that finds nothing missing writes no checkpoint.
	replicas, err := query.New(s.Namespace).Replicas(ctx)
	if err != nil {
		return err
	}
	for _, replica := range replicas {
		seenAt := storage.Token(replica.LastSeen.Add(-replica.Ahead).UnixMicro())
		if replica.Consumes && !s.loss.Accepts(seenAt) {
			return nil
		}
	}
	return refuse("it has not consumed since it was restored or recovered, and may have messages to read again; %s", remedy)
}

func (r *resharding) closeSpools() {
	for _, s := range r.sources {
		if s.listed != nil {
			s.listed.close()
		}
	}
}
