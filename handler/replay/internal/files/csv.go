package files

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
	"github.com/lastword/lastword/internal/csvsafe"
	"github.com/lastword/lastword/internal/wire"
)

// readCSV finds the header, and yields each row below it as a JSON object of strings.
func (f *File) readCSV(text io.Reader, reader *wire.Reader, yield func(Row) bool) error {
	start, more, err := readStart(text)
	if err != nil {
		return err
	}
	if !more && len(bytes.TrimSpace(start)) == 0 {
		return nil
	}
	search := headerSearch{start: start, more: more, reader: reader, checkText: f.checkText}
	h, err := search.run()
	if err != nil {
		return err
	}

	body := io.MultiReader(bytes.NewReader(start[h.end:]), text)
	unparsed := &recorder{from: h.limitColumns(body, h.lines+1)}
	records := h.reader(unparsed)
	records.ReuseRecord = true
	anyCase := !h.lineForm && !h.distinguishesCase()
	for {
		cells, err := records.Read()
		raw := bytes.Trim(unparsed.takeUpTo(records.InputOffset()), "\r\n")
		row := Row{AnyCase: anyCase}
		malformed, isMalformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case isMalformed:
			row.Line = h.lines + malformed.StartLine
			cells, row.Err = h.splitMalformed(raw, row.Line, malformed.Err)
		case err != nil:
			return err
		default:
			line, _ := records.FieldPos(0)
			row.Line = h.lines + line
		}

		if row.Err == nil {
			if isBlank(cells) || string(raw) == fence || h.isRepeatedBy(cells) {
				continue
			}
			row.Text, row.Err = h.object(cells, h.omitsEmpty)
		}
		if row.Err == nil && f.WantsOther && !h.lineForm && slices.Contains(cells, "") {
			row.Other, _ = h.object(cells, !h.omitsEmpty) // one that is too long was never a message
		}
		if row.Err != nil {
			row.Text = bytes.Clone(raw)
		}
		if !yield(row) {
			return nil
		}
	}
}

// splitMalformed returns the cells of a record whose only fault is a quote inside a cell, as in: 5" disk.
// The whole file cannot be read so leniently, since a stray quote would swallow the rows after it.
func (h *header) splitMalformed(record []byte, line int, fault error) ([]string, error) {
	if errors.Is(fault, csv.ErrBareQuote) {
		lenient := h.reader(bytes.NewReader(record))
		lenient.LazyQuotes = true
		return lenient.Read()
	}
	if more := countNewlines(record); more > 0 {
		return nil, fmt.Errorf(
			"not CSV: %w; the quote runs on to line %d, so all up to there is taken for this one row", fault, line+more)
	}
	return nil, fmt.Errorf("not CSV: %w", fault)
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

// maxObjectBytes is the most that a wire.Reader takes, when the data is only a part of the row.
const maxObjectBytes = 4 * bus.MaxDataBytes

// object spells a row as a JSON object of strings.
func (h *header) object(cells []string, omitsEmpty bool) ([]byte, error) {
	if len(cells) < h.width || !isBlank(cells[min(len(cells), len(h.names)):]) {
		return nil, fmt.Errorf("the row has %d cells, and the header has %d", len(cells), len(h.names))
	}
	cells = cells[:min(len(cells), len(h.names))]
	size := 2
	for i, cell := range cells {
		size += len(h.names[i]) + len(cell) + len(`"":"",`)
	}
	out := append(make([]byte, 0, min(size, maxObjectBytes)), '{')
	for i, cell := range cells {
		isNull := cell == "" && (h.unnamed[i] || omitsEmpty)
		if isNull && !slices.Contains(h.nullColumns, h.names[i]) {
			continue
		}
		if len(out) > 1 {
			out = append(out, ',')
		}
		out = append(appendString(out, h.names[i]), ':')
		switch {
		case isNull:
			out = append(out, "null"...)
		case h.lineForm && h.names[i] == "data" && json.Valid([]byte(cell)):
			out = append(out, cell...)
		case h.lineForm && h.names[i] != "data":
			out = appendString(out, csvsafe.Unescape(cell))
		default:
			out = appendString(out, cell)
		}
		if len(out) > maxObjectBytes {
			return nil, fmt.Errorf("the row is over the limit of %d MiB, and data has a limit of %d MiB",
				maxObjectBytes>>20, bus.MaxDataBytes>>20)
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
