package main

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/lastword/lastword/idempotency"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestAnIdempotencyMiddlewareIsNotTakenForAConsumer(t *testing.T) {
	t.Parallel()
	backend := testenv.SQLite(t)
	s := newShell(t, backend.Address)
	config := idempotency.Config{Scope: func(*http.Request) string { return "ada" }, Logger: testenv.Quiet}
	keys, err := idempotency.New("api", backend.Open(), config)
	testenv.Must(t, err)
	request := httptest.NewRequest(http.MethodPost, "/", nil)
	request.Header.Set("Idempotency-Key", "1")
	keys.Require(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)

	status, _ := s.run(exitDone, "status")
	want := regexp.MustCompile(`^Handler api: an idempotency middleware
  Keys remembered  1
  Size             about [\d.]+ k?B; its growth a day is not known yet
  Today \(UTC\)      none
  Last 24 hours    none
  Replicas         none has been seen to call Run or Maintain
$`)
	if !want.MatchString(status) {
		t.Errorf("status printed\n%s", status)
	}
	s.says(exitDone, "status --json", `"middleware":true`)
	s.finds(exitDone, "--read-all", "warning replicas: none is running Maintain, so no key or response expires")
	s.run(exitDone, "backup api.backup --handler api")
	s.prints("forget ada --handler api", `"ada" in api: erased 1 response. Its keys remain, so a retry gets 410 and does not run.`)
	s.says(exitDone, "restore api.backup --store sqlite:copy.db", "runs again if its client retries")
}
