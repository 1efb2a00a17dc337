package losstest

import (
	"context"
	"errors"
	"strings"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// CheckRenaming takes a service in mode Once through a renaming, and then through the loss of its whole store.
// No other test may run a handler of its name. rereads says that under a new name it would be sent its messages again.
func (s *Service) CheckRenaming(rereads bool) {
	t := s.T
	oldName, newName := s.Name, s.Name+"-renamed"
	s.Config.Mode = handler.Once
	s.Serve(Message("a", 1))
	s.WantRuns("a1")

	s.Send(Message("b", 1))
	s.Name = newName
	if rereads {
		s.WantError(handler.ErrConsumed, "lastword rename "+newName+" --handler "+oldName)
	}
	testenv.Must(t, admin.Rename(t.Context(), s.Store, oldName, newName))
	s.Serve(Message("a", 1), Message("c", 1))
	s.WantRuns("b1 c1")

	s.Name = oldName
	s.WantError(admin.ErrRenamed, "is called "+newName)

	s.Name = newName
	s.Store = testenv.SQLite(t).Open()
	s.WantRefusal("emptied")
	s.WantRefusal("emptied")
	s.Recover()
	s.Serve(Message("a", 2))
	s.WantRuns("a2")
}

// WantError starts a replica, and expects it to stop with an error that has some text.
func (s *Service) WantError(want error, text string) {
	s.T.Helper()
	ctx, cancel := context.WithTimeout(s.T.Context(), testenv.Patience)
	defer cancel()
	err := s.Replica().Run(ctx, s.Source())
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		s.T.Fatalf("Run returned %v, want %q with %q", err, want, text)
	}
}
