package handler_test

import (
	"testing"

	"github.com/lastword/lastword/handler"
)

// A message that has been given up on for killing the process is given up on at once
// if it does so again. That run may have taken effect like any other.
func TestFieldsAreMadeGoodAfterAMessageKillsTheProcessAgain(t *testing.T) {
	config := perField
	config.MaxAttempts = 1
	onLeasingStore(t, config, func(_ *testing.T, s *service, h *handler.Handler) {
		killer := patch("m2", "A", 20, `{"phone":2}`)
		s.process(h, patch("m1", "A", 10, `{"name":"Ada","phone":1}`), handler.Applied)
		s.dieAfterEffect(killer)
		s.dieAfterEffect(killer)
		s.process(h, killer, handler.Failed)
		s.process(h, patch("m3", "A", 30, `{"name":"Grace"}`), handler.Applied)
		s.wantChanged("name", "phone")

		s.dieAfterEffect(killer)
		s.process(h, patch("m4", "A", 40, `{"name":"Joan"}`), handler.Applied)
		s.wantChanged("name", "phone")
	})
}
