package files

import (
	"bufio"
	"bytes"
	"encoding/json"
	"testing"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/wire"
)

func FuzzRows(f *testing.F) {
	for _, seed := range []string{"# x\n[{\"k\":1},\n{}] [] {\n}", "{\"k\":\"}{\"}{}\n{", "title\nk;t\n\"a\"\"\";5\" b\n;\n", "[{},]", "]"} {
		f.Add([]byte(seed))
	}
	reader, err := wire.NewRowReader(bus.Fields{Key: "k", Time: "t"}, wire.Required{Key: true, Time: true})
	if err != nil {
		f.Fatal(err)
	}
	plain := new(File)
	f.Fuzz(func(t *testing.T, file []byte) {
		text := func() *bufio.Reader { return bufio.NewReaderSize(bytes.NewReader(file), bufferBytes) }
		check := func(wellFormed bool) func(Row) bool {
			last := 1
			return func(r Row) bool {
				if r.Line < last || r.Line > 1+bytes.Count(file, []byte("\n")) || wellFormed && r.Err == nil && !json.Valid(r.Text) {
					t.Errorf("after line %d comes line %d: %q", last, r.Line, r.Text)
				}
				last = r.Line
				return true
			}
		}
		_, _, _ = readJSONLines(text(), check(false)), readJSONStream(text(), check(true)), plain.readCSV(text(), reader, check(true)) // a file may be unreadable

		var elements []json.RawMessage
		if json.Unmarshal(file, &elements) == nil && elements != nil {
			rows := 0
			if err := readJSONStream(text(), func(Row) bool { rows++; return true }); err != nil || rows != len(elements) {
				t.Errorf("an array of %d gave %d rows: %v", len(elements), rows, err)
			}
		}
	})
}
