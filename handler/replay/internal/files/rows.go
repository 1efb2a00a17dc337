package files

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/lastword/lastword/internal/wire"
)

// Row is one row of a file.
type Row struct {
	// Line is where the row starts, counted from 1.
	Line int

	// Text is the row as JSON, and belongs to the caller. If Err is set, it is the row as
	// it was written. A line of JSON is not parsed here, so its syntax may be wrong without an Err.
	Text []byte

	// Other is Text with its empty cells if that leaves them out, and without them if it has them.
	// It is set only for a row of CSV that has any, under File.WantsOther.
	Other []byte

	// AnyCase is set for a row of CSV, unless its file tells two columns apart by their letter case alone.
	AnyCase bool

	// Err is a fault of this row alone.
	Err error
}

// maxRowBytes is the most that a case can keep of an invalid row.
const maxRowBytes = 64 << 20

var errRowTooLong = errors.New(
	"a row is longer than 64 MiB, too long even to keep in a case; data has a limit of 8 MiB")

// Rows calls yield with each row, from the first, until that returns false. The reader says which columns
// a CSV file's header must have. An error means that the rest of the file cannot be read.
func (f *File) Rows(reader *wire.Reader, yield func(Row) bool) error {
	text, err := f.text()
	if err != nil {
		return err
	}
	if f.bareReturns {
		text = returnsAsNewlines{text}
	}
	buffered := bufio.NewReaderSize(text, bufferBytes)
	checkAndYield := func(row Row) bool {
		if err := f.checkText(row.Text); err != nil {
			row.Err = fmt.Errorf("the row is %w", err)
		}
		return yield(row)
	}
	switch {
	case f.format == formatJSONLines, f.arrayLines && reader.HasMapper():
		return readJSONLines(buffered, checkAndYield)
	case f.format == formatJSONStream:
		return readJSONStream(buffered, checkAndYield)
	default:
		return f.readCSV(buffered, reader, checkAndYield)
	}
}

// recorder keeps the bytes that a parser has read, until they are taken. So a malformed
// row can go into its case as it was written, and lines can be counted.
type recorder struct {
	from   io.Reader
	kept   bytes.Buffer
	offset int64 // of the first byte kept
}

func (r *recorder) Read(p []byte) (int, error) {
	if r.kept.Len() > maxRowBytes {
		return 0, fmt.Errorf("%w; is a quote left open?", errRowTooLong)
	}
	n, err := r.from.Read(p)
	r.kept.Write(p[:n])
	return n, err
}

// takeUpTo returns the kept bytes before an offset of the input. They are valid until the next Read.
func (r *recorder) takeUpTo(offset int64) []byte {
	taken := r.kept.Next(int(offset - r.offset))
	r.offset = offset
	return taken
}

func countNewlines(text []byte) int { return bytes.Count(text, []byte("\n")) }
