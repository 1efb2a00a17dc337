package state

import (
	"errors"
	"slices"

	"github.com/lastword/lastword/internal/format"
)

// errNotAllowed is a last check. Callers consult ActionsFor first, to explain a refusal to the reviewer.
var errNotAllowed = errors.New("the action does not suit the case")

// Actions returns what a reviewer may decide about cases of a kind.
func Actions(kind format.Kind) []format.Action {
	switch kind {
	case format.KindTie:
		return []format.Action{format.Pick, format.Merge, format.Ask, format.Dismiss}
	case format.KindFailed, format.KindInvalid, format.KindUndeliverable:
		return []format.Action{format.Retry, format.Dismiss}
	case format.KindFuture, format.KindExpired, format.KindReused, format.KindSkew, format.KindDeleted, format.KindSwept:
		return []format.Action{format.Apply, format.Dismiss}
	case format.KindUncertain:
		return []format.Action{format.Reapply, format.Dismiss}
	}
	return []format.Action{format.Dismiss}
}

// ActionsFor is Actions for the cases of one handler, which may allow less.
func ActionsFor(kind format.Kind, schema format.Schema) []format.Action {
	if kind == format.KindUncertain && !schema.Mode.KeepsRecords() { // there is no record to reapply
		return []format.Action{format.Dismiss}
	}
	return Actions(kind)
}

// BulkActions returns what may be decided about many open cases of a kind at once.
func BulkActions(kind format.Kind) []format.Action {
	return slices.DeleteFunc(Actions(kind), func(action format.Action) bool {
		return action == format.Merge || action == format.Ask || action == format.Reapply
	})
}

// AllowedEdits names the parts of a case's message that a decision with an action may set.
func AllowedEdits(action format.Action, c *format.Case) []string {
	switch action {
	case format.Pick:
		return []string{"ID"}
	case format.Merge:
		return []string{"data"}
	case format.Apply:
		switch c.Kind {
		case format.KindReused:
			return []string{"ID", "time", "version"}
		case format.KindDeleted:
			return []string{"data"}
		case format.KindFuture:
			return []string{"time"}
		}
	case format.Retry:
		switch {
		case c.Kind == format.KindUndeliverable:
			return []string{"data"}
		case c.Kind == format.KindFailed:
			return []string{"key", "time", "version", "data"}
		case c.HasID:
			return []string{"key", "time", "version", "data", "headers"}
		}
		return []string{"ID", "key", "time", "version", "data", "headers"}
	}
	return nil
}
