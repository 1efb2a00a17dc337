package web

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/lastword/lastword/conflicts"
)

type bulkView struct {
	Filter filter
	Action conflicts.Action
	Kinds  []tab
	Total  int
	SeenAt time.Time

	Result *conflicts.BulkResult
	Error  string
}

func bulkViewOf(c *call) (bulkView, error) {
	v := bulkView{Filter: filterOf(c.URL.Query()), Action: conflicts.Action(c.URL.Query().Get("action")), SeenAt: time.Now()}
	if v.Action != conflicts.Retry && v.Action != conflicts.Dismiss || v.Filter.State != conflicts.Open {
		return v, badRequest("Only open cases can be decided all at once, and only by retry or dismiss.")
	}
	return v, nil
}

func (s *server) bulkPage(c *call) error {
	v, err := bulkViewOf(c)
	if err != nil {
		return err
	}
	counts, err := s.queue.Count(c.Context(), v.Filter.Filter)
	if err != nil {
		return err
	}
	for _, kind := range conflicts.Kinds() {
		if n := counts[kind]; n > 0 && slices.Contains(kind.Actions(), v.Action) {
			v.Kinds, v.Total = append(v.Kinds, tab{Label: string(kind), Count: n}), v.Total+n
		}
	}
	return render(c, http.StatusOK, "bulk", "Decide many cases", v)
}

func (s *server) decideBulk(c *call) error {
	v, err := bulkViewOf(c)
	if err = cmp.Or(err, parseForm(c)); err != nil {
		return err
	}
	if v.SeenAt, err = time.Parse(time.RFC3339Nano, c.PostForm.Get("seen")); err != nil {
		return badRequest("The form does not say when the cases were seen. Load it again.")
	}
	result, err := s.queue.DecideAll(c.Context(), v.Filter.Filter, conflicts.BulkDecision{Action: v.Action, By: c.user.Name, Note: formText(c, "note"), SeenAt: v.SeenAt})
	status := http.StatusOK
	switch v.Result = &result; {
	case errors.Is(err, conflicts.ErrRefused):
		return err
	case err != nil && c.Context().Err() != nil:
		v.Error = "There were too many to finish in one go."
	case err != nil:
		status, v.Error = s.statusOf(err), sentence(err.Error())
	}
	return render(c, status, "bulk", "Decide many cases", v)
}
