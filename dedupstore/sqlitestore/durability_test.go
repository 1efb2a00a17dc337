package sqlitestore

import (
	"database/sql"
	"path/filepath"
	"testing"
)

// No test can cut the power, so this one reads the settings that a commit's survival depends on.
// Readers count too: they run VACUUM, and the last connection to close writes the log into the file.
func TestEveryConnectionSyncsToTheDisk(t *testing.T) {
	d, err := open(t.Context(), filepath.Join(t.TempDir(), "lastword.db"), mayCreate)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = d.Close() }()
	for name, query := range map[string]querier{"the writer": d.writer.query, "a reader": d.reader(t.Context())} {
		const full = 2
		var synchronous, fullFsync int
		err := eachRow(query, "SELECT * FROM pragma_synchronous, pragma_fullfsync", nil, func(rows *sql.Rows) error {
			return rows.Scan(&synchronous, &fullFsync)
		})
		if err != nil || synchronous < full || fullFsync != 1 {
			t.Errorf("%s has synchronous=%d and fullfsync=%d: %v", name, synchronous, fullFsync, err)
		}
	}
}
