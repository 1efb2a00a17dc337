package engine

import (
	"context"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/ledger"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/wire"
)

// effectOf returns the run of what stands after a ruling, which is usually the
// job's message, and a name for what that run is handed.
func (s *settler) effectOf(j *job, slate *ledger.Slate, ruling *rule.Ruling) (effect Effect, handed string, err error) {
	head := &ruling.Head
	switch {
	case len(ruling.Groups) > 0:
		return s.mergedEffect(j, slate, ruling)
	case head.Exists() && (head.Standing().ID != j.entry.ID || head.Standing().Origin != rule.Sent):
		m, err := slate.Message(&rule.Record{Head: *head})
		if err != nil {
			return nil, "", err
		}
		return s.engine.rebind(m), m.ID, nil
	case j.effect == nil:
		return s.engine.rebind(j.entry.BusMessage()), j.entry.ID, nil
	}
	return j.effect, j.entry.ID, nil
}

// handing is a merged record under the stamps of one message, and the groups that it is to set.
type handing struct {
	message bus.Message
	changed []string
	effect  Effect
}

// mergedEffect hands over a record that has groups. A route may know only the fields
// of its own type, so each type that has set a changed group gets a call of its own.
func (s *settler) mergedEffect(j *job, slate *ledger.Slate, ruling *rule.Ruling) (Effect, string, error) {
	record := ruling.Record()
	merged, err := slate.Message(&record)
	if err != nil {
		return nil, "", err
	}
	var handings []handing
	var handed []string
	for _, group := range slate.Changed(ruling) {
		m := merged
		if head := record.Find(group); head.Exists() && !head.Standing().Deleted && !head.Standing().IsExisting() {
			c := head.Standing()
			m.ID, m.Source, m.Type, m.Seq = c.ID, c.Source, c.Type, bus.Seq(c.Seq)
		}
		i := slices.IndexFunc(handings, func(h handing) bool { return !s.engine.cfg.Routed || h.message.Type == m.Type })
		if i < 0 {
			i, handings = len(handings), append(handings, handing{message: m})
		} else if m.ID == j.entry.ID {
			handings[i].message = m
		}
		handings[i].changed, handed = append(handings[i].changed, group), append(handed, group, m.ID)
	}
	if len(handings) == 0 {
		handings = []handing{{message: merged}}
	}
	for i := range handings {
		handings[i].effect = s.engine.rebind(handings[i].message)
	}
	return func(ctx context.Context, call Call) (Output, error) { return handOver(ctx, handings, call) }, strings.Join(handed, " "), nil
}

func handOver(ctx context.Context, handings []handing, call Call) (all Output, _ error) {
	for _, h := range handings {
		call.Changed = h.changed
		output, err := h.effect(ctx, call)
		if err != nil {
			return Output{}, err
		}
		if all.Emitted = append(all.Emitted, output.Emitted...); output.Result != nil {
			all.Result = output.Result
		}
		call.IdempotencyKey = wire.UUID(wire.DigestOf(call.IdempotencyKey))
	}
	return all, nil
}
