package replay

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/wire"
)

func csvRows(text io.Reader, reader *wire.Reader, checkText func([]byte) error, yield func(row) bool) error {
	start, more, err := readStart(text)
	if err != nil || len(bytes.TrimSpace(start)) == 0 && !more {
		return err
	}
	search := headerSearch{start: start, more: more, reader: reader, checkText: checkText}
	h, err := search.run()
	if err != nil {
		return err
	}
	body := io.MultiReader(bytes.NewReader(start[h.end:]), text)
	recent := &recorder{from: h.limitColumns(body, h.lines+1)}
	records := h.reader(recent)
	records.ReuseRecord = true
	for {
		cells, err := records.Read()
		raw := bytes.Trim(recent.takeUpTo(records.InputOffset()), "\r\n")
		var line int
		malformed, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case isMalformed:
			line = malformed.StartLine
			if cells, err = nil, fmt.Errorf("not CSV: %w", malformed.Err); errors.Is(err, csv.ErrBareQuote) {
				cells, err = h.splitLeniently(raw) // as in: 5" disk
			} else if more := bytes.Count(raw, []byte("\n")); more > 0 {
				err = fmt.Errorf("%w; the quote runs on to line %d, so all up to there is taken for this one row", err, h.lines+line+more)
			}
		case err != nil:
			return err
		default:
			line, _ = records.FieldPos(0)
		}
		if err == nil && (isBlank(cells) || string(raw) == fence || h.isRepeatedBy(cells)) {
			continue
		}

		r := row{line: h.lines + line, err: err}
		if r.err == nil {
			r.text, r.err = h.object(cells)
		}
		if r.err != nil {
			r.text = bytes.Clone(raw)
		}
		if !yield(r) {
			return nil
		}
	}
}

// splitLeniently is for one record. On a whole file, a stray quote would
// swallow the rows after it.
func (h *header) splitLeniently(record []byte) ([]string, error) {
	r := h.reader(bytes.NewReader(record))
	r.LazyQuotes = true
	return r.Read()
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// maxObjectBytes is the most that a wire.Reader takes, when the data is only a part of the row.
const maxObjectBytes = 4 * bus.MaxDataBytes

// object spells a row as a JSON object of strings.
func (h *header) object(cells []string) ([]byte, error) {
	if len(cells) < h.named || !isBlank(cells[min(len(cells), len(h.names)):]) {
		return nil, fmt.Errorf("the row has %d cells, and the header has %d", len(cells), len(h.names))
	}
	cells = cells[:min(len(cells), len(h.names))]
	size := 2
	for i, cell := range cells {
		size += len(h.names[i]) + len(cell) + len(`"":"",`)
	}
	out := append(make([]byte, 0, min(size, maxObjectBytes)), '{')
	for i, cell := range cells {
		if cell == "" && (h.unnamed[i] || h.omitsEmpty) {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = append(appendString(out, h.names[i]), ':')
		switch {
		case h.lineForm && h.names[i] == "data" && json.Valid([]byte(cell)):
			out = append(out, cell...)
		case h.lineForm && h.names[i] != "data":
			out = appendString(out, wire.UndoNoFormula(cell))
		default:
			out = appendString(out, cell)
		}
		if len(out) > maxObjectBytes {
			return nil, fmt.Errorf("the row is over the limit of %d MiB, and data has a limit of %d MiB", maxObjectBytes>>20, bus.MaxDataBytes>>20)
		}
	}
	return append(out, '}'), nil
}

// appendString escapes only what JSON requires, so that exports stay readable.
// It stops early once out is too long to be a row.
func appendString(out []byte, s string) []byte {
	out = append(out, '"')
	for i := 0; i < len(s) && len(out) <= maxObjectBytes; i++ {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c == '\n':
			out = append(out, `\n`...)
		case c < ' ':
			out = fmt.Appendf(out, `\u%04x`, c)
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// recorder keeps what has been read and not yet taken, so that a malformed row
// can go into its case as it was written.
type recorder struct {
	from   io.Reader
	kept   bytes.Buffer
	offset int64 // of the first byte kept
}

func (r *recorder) Read(p []byte) (int, error) {
	if r.kept.Len() > engine.MaxKeptBytes {
		return 0, fmt.Errorf("%w; is a quote left open?", errRowTooLong)
	}
	n, err := r.from.Read(p)
	r.kept.Write(p[:n])
	return n, err
}

// takeUpTo returns bytes that are valid until the next Read.
func (r *recorder) takeUpTo(offset int64) []byte {
	taken := r.kept.Next(int(offset - r.offset))
	r.offset = offset
	return taken
}
