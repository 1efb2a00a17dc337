package replay

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strings"
)

// header is the row of a CSV file that names its columns.
type header struct {
	separator  rune
	lines      int // of the file, up to and including this row
	end        int // the same in bytes
	lineForm   bool
	omitsEmpty bool
	spaced     bool // a space follows each separator, and is not part of the cell

	cells   []string
	respelt int // names that are wanted in another spelling
	names   []string
	unnamed []bool // the name is made up
	named   int    // columns up to the last that has a name of its own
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
