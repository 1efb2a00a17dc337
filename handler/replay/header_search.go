package replay

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"

	"github.com/lastword/lastword/internal/wire"
)

var errHeaderTooLong = fmt.Errorf("the header does not end within the first %d MiB of the file, which is the limit", maxStartBytes>>20)

// headerSearch looks for the row that has the wanted columns, under any usual separator. That
// skips a title above it, too, even one that has a column's name: the widest row counts.
type headerSearch struct {
	start     []byte // of the file
	more      bool   // the file may go on after start
	reader    *wire.Reader
	checkText func([]byte) error

	best *header // of those that have every required column

	// These explain why there is no best.
	likeliest        *header
	mostFound        int // of the wanted columns, in likeliest
	tooWide, tooLong error
}

func (s *headerSearch) run() (*header, error) {
	const maxLinesAbove = 30
	offset, number := 0, 1
	for line := range bytes.Lines(s.start) {
		for _, separator := range ",;\t|" {
			h := &header{separator: separator, spaced: isSpaced(line, separator), lineForm: s.reader.LineForm(), omitsEmpty: s.reader.OmitsEmptyCells()}
			if cells := s.readCandidate(h, offset, len(line), number); cells != nil {
				s.consider(h.withNames(cells, s.reader.Names()))
			}
		}
		if number > maxLinesAbove {
			break
		}
		offset += len(line)
		number++
	}

	if h := cmp.Or(s.best, s.likeliest); h != nil {
		if err := s.checkText([]byte(strings.Join(h.cells, ","))); err != nil {
			return nil, fmt.Errorf("the header is %w", err)
		}
	}
	if s.best == nil {
		return nil, s.failure()
	}
	s.best.lines = bytes.Count(s.start[:s.best.end], []byte("\n"))
	return s.best, nil
}

// readCandidate returns the whole row that starts at a line, and sets h.end, or else returns nil.
func (s *headerSearch) readCandidate(h *header, offset, lineBytes, lineNumber int) []string {
	read := func(limit int, lazyQuotes bool) (cells []string, isCut bool, err error) {
		records := h.reader(h.limitColumns(bytes.NewReader(s.start[offset:limit]), lineNumber))
		records.LazyQuotes = lazyQuotes
		cells, err = records.Read()
		h.end = offset + int(records.InputOffset())
		return cells, h.end == limit && (limit < len(s.start) || s.more), err
	}
	cells, isCut, err := read(len(s.start), false)
	switch {
	case errors.Is(err, errTooManyColumns):
		s.tooWide = cmp.Or(s.tooWide, err)
	case isCut:
		s.tooLong = cmp.Or(s.tooLong, fmt.Errorf("line %d: %w", lineNumber, errHeaderTooLong))
	}
	if _, hasStrayQuote := errors.AsType[*csv.ParseError](err); hasStrayQuote {
		// Under the wrong separator, a lenient reader can take the rest of the file for one cell.
		cells, isCut, err = read(min(offset+lineBytes+bufferBytes, len(s.start)), true)
	}
	if err != nil || isCut {
		return nil
	}
	return cells
}

func (s *headerSearch) consider(h *header) {
	if len(h.lacking(s.reader.RequiredNames())) == 0 && (s.best == nil || h.beats(s.best)) {
		s.best = h
	}
	wanted := s.reader.Names()
	found := len(wanted) - len(h.lacking(wanted))
	if s.likeliest == nil || found > s.mostFound || found == s.mostFound && len(h.cells) > len(s.likeliest.cells) {
		s.likeliest, s.mostFound = h, found
	}
}

// failure names a limit only if the row that is past it may be the header.
func (s *headerSearch) failure() error {
	pastLimit := cmp.Or(s.tooWide, s.tooLong)
	if s.likeliest == nil {
		return cmp.Or(pastLimit, errors.New("there is no header"))
	}
	lacking := &wire.ColumnError{Missing: s.likeliest.lacking(s.reader.RequiredNames()), Columns: s.likeliest.names, LineForm: s.reader.LineForm()}
	switch {
	case pastLimit == nil || s.mostFound > 0:
		return lacking
	case len(s.likeliest.cells) == 1:
		return pastLimit
	}
	return errors.Join(lacking, pastLimit)
}
