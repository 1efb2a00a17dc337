package replay

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/lastword/lastword/internal/engine"
)

func jsonRows(text io.Reader, yield func(row) bool) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, engine.MaxKeptBytes)
	line := 0
	for lines.Scan() {
		line++
		// Files that were joined together have a byte order mark at each seam.
		object := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(object) > 0 && !yield(row{line: line, text: bytes.Clone(object)}) {
			return nil
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: %w", line+1, errRowTooLong)
	}
	return lines.Err()
}
