package web

import (
	"net/http"
	"slices"
	"time"

	"github.com/lastword/lastword/conflicts"
)

type recordView struct {
	conflicts.Explanation
	Key      string
	Grid     grid
	Timeline []moment
}

// moment is a line of a record's timeline.
type moment struct {
	conflicts.Event
	Case *conflicts.Summary // nil for the submission of a contender
}

func (s *server) recordPage(c *call) error {
	handler, key := c.URL.Query().Get("handler"), c.URL.Query().Get("key")
	if handler == "" {
		return badRequest("A record is named by its handler and its key.")
	}
	explanations, err := s.queue.Explain(c.Context(), handler, key)
	if err != nil {
		return err
	}
	v := recordView{Key: key, Explanation: conflicts.Explanation{Handler: handler}}
	if len(explanations) > 0 {
		v.Explanation = explanations[0]
	}
	if r := v.Record; r != nil {
		v.Grid = gridOf(r.Contenders, r.Standing, conflicts.Compare(r.Contenders))
		v.Timeline = append(v.Timeline, submission(r))
	}
	for i := range v.Cases {
		if found := &v.Cases[i]; found.Key == key { // and not only a message's ID
			for _, event := range found.Trail {
				v.Timeline = append(v.Timeline, moment{event, found})
			}
		}
	}
	slices.SortStableFunc(v.Timeline, func(a, b moment) int { return time.Time.Compare(a.At, b.At) })
	slices.Reverse(v.Timeline)
	return render(c, http.StatusOK, "record", "Record "+clip(40, oneLine(key)), v)
}

func submission(r *conflicts.Record) moment {
	m := moment{Event: conflicts.Event{At: r.Contenders[0].Time, Detail: "the latest updates were submitted"}}
	if len(r.Contenders) == 1 {
		m.By, m.Detail = r.Contenders[0].Source, "submitted the latest update"
	}
	return m
}
