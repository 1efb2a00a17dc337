package replay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/lastword/lastword/internal/engine"
)

func jsonRows(text *bufio.Reader, yield func(row) bool) error {
	for line := 1; ; line++ {
		object, err := readLine(text)
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return fmt.Errorf("line %d: %w", line, err)
		}
		// Files that were joined together have a byte order mark at each seam.
		object = bytes.TrimSpace(bytes.TrimPrefix(object, []byte("\ufeff")))
		if len(object) > 0 && !yield(row{line: line, text: object}) || last {
			return nil
		}
	}
}

// readLine is ReadBytes with a limit. A bufio.Scanner would search a long line
// from its start after every read.
func readLine(text *bufio.Reader) (line []byte, err error) {
	for len(line) <= engine.MaxKeptBytes {
		part, err := text.ReadSlice('\n')
		if line = append(line, part...); !errors.Is(err, bufio.ErrBufferFull) && len(line) <= engine.MaxKeptBytes {
			return line, err
		}
	}
	return nil, errRowTooLong
}
