package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastword/lastword/internal/testenv"
)

func TestRecipesInTheManual(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "command-line.md"))
	testenv.Must(t, err)
	for file, recipe := range map[string]struct {
		rows []string // the newest first
		want string
	}{
		"debezium.jsonl": {[]string{
			`{"op":"d","before":{"id":2},"after":null,"source":{"name":"crm","ts_ms":1772357400000,"lsn":9}}`,
			`{"op":"u","before":null,"after":{"id":1,"city":"York"},"source":{"name":"crm","ts_ms":1772357400000,"lsn":8}}`,
			`{"op":"c","before":null,"after":{"id":1,"city":"Leeds"},"source":{"name":"crm","ts_ms":1772357400000,"lsn":7}}`,
			`{"op":"c","before":null,"after":{"id":2,"city":"Bath"},"source":{"name":"crm","ts_ms":1772357400000,"lsn":6}}`,
		}, `"key":"1","source":"crm","time":"2026-03-01T09:30:00Z","seq":8,"data":{"id":1,"city":"York"}}`},
		"stripe.jsonl": {[]string{
			`{"id":"evt_3","type":"customer.deleted","created":1772357402,"data":{"object":{"id":"cus_2"}}}`,
			`{"id":"evt_2","type":"customer.updated","created":1772357401,"data":{"object":{"id":"cus_1","name":"New"}}}`,
			`{"id":"evt_1","type":"customer.created","created":1772357400,"data":{"object":{"id":"cus_1","name":"Old"}}}`,
		}, `{"id":"evt_2","key":"cus_1","time":"2026-03-01T09:30:01Z","data":{"id":"cus_1","name":"New"}}`},
		"github.jsonl": {[]string{
			`{"action":"closed","issue":{"number":7,"state":"closed","updated_at":"2026-03-01T09:31:00Z"},"repository":{"full_name":"a/b"},"sender":{"login":"ann"}}`,
			`{"action":"opened","issue":{"number":7,"state":"open","updated_at":"2026-03-01T09:30:00Z"},"repository":{"full_name":"a/b"},"sender":{"login":"bo"}}`,
		}, `"source":"ann","time":"2026-03-01T09:31:00Z","data":{"number":7,"state":"closed"`},
	} {
		_, flags, _ := strings.Cut(string(manual), "\nlastword replay "+file)
		flags, _, _ = strings.Cut(flags, "\n")
		s := newShell(t, "sqlite:lastword.db")
		s.write(file, recipe.rows...)
		s.run(exitDone, "replay "+file+strings.ReplaceAll(flags, "'", ""))
		if records := s.says(exitDone, "export", recipe.want); strings.Count(records, "\n") != 1 {
			t.Errorf("%s leaves:\n%s", file, records)
		}
	}
}
