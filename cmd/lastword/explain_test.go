package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lastword/lastword/internal/testing/testenv"
)

func TestCommandsSayWhatIsCurrentNow(t *testing.T) {
	t.Parallel()
	s := newShell(t, testenv.SQLite(t).Address)
	line := func(id, source string, minute int, name string) string {
		return fmt.Sprintf(`{"id":%q,"key":"ada","source":%q,"time":"2026-03-01T09:%02d:00Z","data":{"name":"%s"}}`, id, source, minute, name)
	}
	s.write("tie.jsonl", line("a", "crm", 30, "Ann Lee"), line("b", "web", 30, `Ann\u00a0Lee`), line("late", "crm", 1, "Old"))
	s.says(exitDone, "replay tie.jsonl")
	tie := s.caseOf("--kind tie")
	s.says(0, "anomalies show "+tie, "name of #2, against #1", "a no-break space (U+00A0) instead of a space", "Ann[<U+00A0>]Lee",
		`"Ann Lee"  "Ann\u00a0Lee"`)
	s.says(0, "anomalies resolve "+tie+" --pick b --by bo")
	s.says(0, "explain a", "Message a: rejected", `bo chose message "b"`)
	s.says(0, "explain “b”", "Message b: current")
	s.says(0, "explain b --json", `"verdict":"conflict"`, `"status":"current"`, `"decided_by":"bo"`)

	s.write("more.jsonl", line("c", "crm", 40, "Newer"), line("a", "crm", 50, "Reused"))
	s.says(exitDone, "replay more.jsonl")
	s.says(0, "anomalies show "+tie, "#3 is the record's current value", "Newer")
	s.says(0, "anomalies show "+s.caseOf("--kind reused"), "owns the ID", "Ann Lee", "Reused")
	s.says(0, "explain ada", "bo had picked", "skipped", "current value")
	s.says(0, "explain ada --timeline 2", "Earlier entries are left out")
	s.fails(exitFailed, "explain ad", `These keys start with it: "ada"`)

	s.says(0, "anomalies list --state all --search ad", tie, "--key-starts-with")
	if listed, _ := s.run(0, "anomalies list --state all --search ad --json"); strings.Contains(listed, tie) {
		t.Errorf("a script's search has been widened: %s", listed)
	}
	s.fails(exitUsage, "anomalies dismiss --all --key-starts-with= --by bo", "is empty")
}
