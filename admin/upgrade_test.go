package admin_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"testing"

	"github.com/lastword/lastword/internal/testenv"
)

// format1World opens a copy of testdata/upgrade.db.gz, which the release with stored format 1
// wrote. It has what that release stored and later ones do not, such as credentials and several
// spellings of one ID. Each test says which of its rows it depends on.
func format1World(t *testing.T) *world {
	packed, err := os.ReadFile("testdata/upgrade.db.gz")
	testenv.Must(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	testenv.Must(t, err)
	content, err := io.ReadAll(reader)
	testenv.Must(t, err)
	file := storeFiles["sqlite.db"](t)
	file.load(content)
	return newWorld(t, file.backend)
}
