package simulation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/rule"
)

const (
	tieRulePicked     sight = "a tie in which the tie rule has picked"
	tieRuleMerged     sight = "a tie that the tie rule has merged"
	tieRuleLeft       sight = "a tie that the tie rule has left to a person"
	tieRuleClosedCase sight = "a case that the tie rule has closed"
	tieRuleInHistory  sight = "a past instant at which the tie rule's choice counts"
)

var sightsOfTieRule = []sight{tieRulePicked, tieRuleMerged, tieRuleLeft, tieRuleClosedCase, tieRuleInHistory}

// businessRule returns the index of the contender that wins, or -1 and perhaps merged data.
// It is not associative: what it does with three is not what it does with any two of them.
func businessRule(group string, contenders []bus.Message) (winner int, merged fields) {
	var values []string
	field := fieldsOf[group][0]
	for _, m := range contenders {
		values = append(values, decodeFields(m.Data)[field])
	}
	switch (len(contenders) + len(slices.Compact(slices.Clone(values))) + strings.Count(strings.Join(values, ""), "x")) % 4 {
	case 0:
		return 0, nil
	case 1:
		return -1, nil
	case 2:
		return -1, fields{field: strings.Join(values, "+")}
	}
	return len(contenders) / 2, nil
}

// settleTie gives businessRule to the handler. It is slow or fails for some ties, always for the same ones.
func settleTie(tie *handler.Tie[fields]) error {
	var contenders []bus.Message
	for _, c := range tie.Contenders {
		contenders = append(contenders, c.Message)
	}
	first := tie.Contenders[0]
	if first.Seq.Valid {
		time.Sleep(lease / 50)
	}
	switch winner, merged := businessRule(tie.Group, contenders); {
	case winner >= 0:
		tie.Pick(tie.Contenders[winner])
	case merged != nil:
		tie.Merge(first, merged.encode())
	case first.Source == "B":
		return errors.New("the tie rule has failed")
	case first.Source == "C":
		panic("the tie rule has failed")
	}
	return nil
}

// settledContent returns what the scenario's tie rule has stand among some contenders, or "" if it settles nothing.
func (w *world) settledContent(group string, contenders []bus.Message) string {
	if w.scenario.config.SettleTie == nil || !tied(contenders) {
		return ""
	}
	winner, merged := businessRule(group, contenders)
	switch {
	case winner >= 0:
		return contentOf(contenders[winner])
	case merged != nil:
		return merged.String()
	}
	return ""
}

// checkTieRule is for a head in which no reviewer has had a say. It reports whether the tie rule should have settled it.
func (w *world) checkTieRule(name string, head query.Head, want []bus.Message, tie conflicts.Case) (isSettled bool) {
	content := w.settledContent(head.Group, want)
	standing := head.Messages[head.Stands]
	if head.Settled != (content != "") {
		w.violate(promiseAnyOrder, "%s has the contenders %q, and is settled: %v", name, describe(want), head.Settled)
	}
	switch {
	case content == "":
		if w.scenario.config.SettleTie != nil && tied(want) {
			w.seen[tieRuleLeft] = true
		}
		return false
	case contentOf(standing) != content:
		w.violate(promiseAnyOrder, "%s stands in %s, and the tie rule chooses %s", contentOf(standing), name, content)
	case tie.ID != "" && !tie.State.Closed():
		w.violate(promiseAnyOrder, "%s is settled by the tie rule, and has an open tie", name)
	case standing.Source == rule.TieRuleSource:
		w.seen[tieRuleMerged] = true
	default:
		w.seen[tieRulePicked] = true
	}
	if strings.Contains(tie.ClosedBecause, "tie rule") {
		w.seen[tieRuleClosedCase] = true
	}
	return true
}

// checkSettledHistory holds that the tie rule's choices count at a group's past instants, whenever their messages came.
func (w *world) checkSettledHistory(key, group string, shares []bus.Message, ties []conflicts.Case) {
	config := &w.scenario.config
	wasReviewed := slices.ContainsFunc(ties, hasBeenReviewed)
	if config.SettleTie == nil || !config.History || wasReviewed {
		return
	}
	w.must(query.New(w.shards.Of(key, "")).Versions(context.Background(), key, func(v query.Version) bool {
		isElsewhere := func(m bus.Message) bool { return comparePositions(config, m, v.Message) != 0 }
		contenders := w.contenders(slices.DeleteFunc(slices.Clone(shares), isElsewhere))
		want := w.settledContent(group, contenders)
		if want == "" {
			return true
		}
		got := "deleted"
		if part := decodeFields(v.Data).only(group); len(part) > 0 {
			got = part.String()
		}
		if got != want {
			w.violate(promiseAnyOrder, "the history of %s %s has %s for %q, and the tie rule chooses %s",
				key, group, got, describe(contenders), want)
		}
		if slices.ContainsFunc(shares, func(m bus.Message) bool { return comparePositions(config, m, v.Message) > 0 }) {
			w.seen[tieRuleInHistory] = true
		}
		return true
	}))
}

func hasBeenReviewed(tie conflicts.Case) bool {
	return slices.ContainsFunc(tie.Trail, func(e conflicts.Event) bool { return e.By != "" && e.What != string(conflicts.Ask) })
}
