package replay

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lastword/lastword/internal/wire"
)

// header is the row of a CSV file that names its columns.
type header struct {
	separator  rune
	lines      int // of the file, up to and including this row
	lineForm   bool
	omitsEmpty bool
	spaced     bool // a space follows each separator, and is not part of the cell

	cells   []string
	respelt int // names that are wanted in another spelling
	names   []string
	unnamed []bool // the name is made up
	named   int    // columns up to the last that has a name of its own
}

// readHeader consumes a file up to the row that has the wanted columns, under any
// usual separator. That skips a title above it, too, even one that has a column's
// name: the widest row counts. It returns nil for an empty file.
func readHeader(text *bufio.Reader, reader *wire.Reader) (*header, error) {
	const mostLinesAbove = 30
	start, err := text.Peek(lookAhead)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(bytes.TrimSpace(start)) == 0 && len(start) < lookAhead {
		return nil, nil
	}

	wanted := reader.Names()
	var likeliest, missing []string
	var mostFound, end int
	var best *header
	offset, line := 0, 0
	for above := range bytes.Lines(start) {
		for _, separator := range ",;\t|" {
			layout := header{separator: separator, spaced: isSpaced(above, separator), lineForm: reader.LineForm(), omitsEmpty: reader.OmitsEmptyCells()}
			records := layout.reader(bytes.NewReader(start[offset:]))
			records.LazyQuotes = true
			cells, err := records.Read()
			if err != nil {
				continue
			}
			h := layout.withNames(cells, wanted)
			lacks := h.lacking(reader.RequiredNames())
			if len(lacks) == 0 && (best == nil || h.beats(best)) {
				best, end = h, offset+int(records.InputOffset())
			}
			if found := len(wanted) - len(h.lacking(wanted)); likeliest == nil || found > mostFound || found == mostFound && len(cells) > len(likeliest) {
				likeliest, missing, mostFound = h.names, lacks, found
			}
		}
		if offset, line = offset+len(above), line+1; line > mostLinesAbove {
			break
		}
	}
	if best == nil {
		return nil, &wire.ColumnError{Missing: missing, Columns: likeliest, LineForm: reader.LineForm()}
	}
	best.lines = bytes.Count(start[:end], []byte("\n"))
	_, err = text.Discard(end)
	return best, err
}

func (h *header) beats(above *header) bool {
	return h.named > above.named || h.named == above.named && h.respelt < above.respelt
}

// isRepeatedBy is true at the seam of files that were joined together.
func (h *header) isRepeatedBy(cells []string) bool {
	return slices.EqualFunc(h.cells, cells, func(a, b string) bool { return a == strings.TrimPrefix(b, byteOrderMark) })
}

func isSpaced(line []byte, separator rune) bool {
	all := bytes.Count(line, []byte(string(separator)))
	return separator != '\t' && all > 0 && all == bytes.Count(line, []byte(string(separator)+" "))
}

func (h *header) reader(text io.Reader) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.TrimLeadingSpace, r.FieldsPerRecord = h.separator, h.spaced, -1
	return r
}

// withNames gives every column a name of its own, so that no cell is lost. A
// wanted column in another letter case, or spaced otherwise, takes the spelling that is wanted.
func (h *header) withNames(cells []string, wanted [][]string) *header {
	h.cells, h.names, h.unnamed = cells, make([]string, len(cells)), make([]bool, len(cells))
	for i, cell := range cells {
		h.names[i] = strings.TrimSpace(cell)
	}
	for _, name := range slices.Concat(wanted...) {
		i := slices.IndexFunc(h.names, func(has string) bool { return strings.EqualFold(unspaced(has), unspaced(name)) })
		if i >= 0 && !slices.Contains(h.names, name) {
			h.names[i], h.respelt = name, h.respelt+1
		}
	}

	taken := map[string]bool{}
	for i, name := range h.names {
		if h.unnamed[i] = name == ""; h.unnamed[i] {
			name = fmt.Sprintf("column_%d", i+1)
		} else {
			h.named = i + 1
		}
		for taken[name] {
			name = fmt.Sprintf("%s_%d", name, i+1)
		}
		h.names[i], taken[name] = name, true
	}
	return h
}

var unspaced = strings.NewReplacer(" ", "", "_", "", "-", "").Replace

func (h *header) lacking(wanted [][]string) (missing []string) {
	for _, alternatives := range wanted {
		if !slices.ContainsFunc(alternatives, func(name string) bool { return slices.Contains(h.names, name) }) {
			missing = append(missing, strings.Join(alternatives, "|"))
		}
	}
	return missing
}
