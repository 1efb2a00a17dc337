package replay

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/lastword/lastword/internal/engine"
)

// jsonLines reads an object a line, so that a damaged one spoils no other.
func jsonLines(text *bufio.Reader, yield func(row) bool) error {
	for line := 1; ; line++ {
		whole, err := readLine(text)
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return fmt.Errorf("line %d: %w", line, err)
		}
		for object := range objectsIn(whole) {
			if !yield(row{line: line, text: object}) {
				return nil
			}
		}
		if last {
			return nil
		}
	}
}

const byteOrderMark = "\ufeff"

// objectsIn allows for files that were joined together. They have a byte order
// mark at each seam, and no line break if the first lacked its last. Lines that
// were copied from an array end in a comma.
func objectsIn(line []byte) iter.Seq[[]byte] {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
	if bytes.HasSuffix(line, []byte("},")) {
		line = line[:len(line)-1]
	}
	return func(yield func([]byte) bool) {
		if len(line) == 0 || isComment(line) {
			return
		}
		if !bytes.Contains(line, []byte("}{")) && !bytes.Contains(line, []byte("}"+byteOrderMark)) {
			yield(line)
			return
		}
		for rest := line; len(rest) > 0; {
			var object json.RawMessage
			if json.NewDecoder(bytes.NewReader(rest)).Decode(&object) != nil {
				object = rest
			}
			if !yield(object) {
				return
			}
			rest = bytes.TrimSpace(bytes.TrimPrefix(rest[len(object):], []byte(byteOrderMark)))
		}
	}
}

// fence surrounds text that was copied from Markdown.
const fence = "```"

func isComment(line []byte) bool {
	return bytes.HasPrefix(line, []byte("#")) || bytes.HasPrefix(line, []byte("//")) || bytes.HasPrefix(line, []byte(fence))
}

// afterPreamble returns text from its first line that is neither blank nor a comment.
func afterPreamble(text []byte) []byte {
	for text = bytes.TrimLeft(text, " \t\r\n"); isComment(text); text = bytes.TrimLeft(text, " \t\r\n") {
		end := bytes.IndexAny(text, "\r\n")
		if end < 0 {
			return nil
		}
		text = text[end:]
	}
	return text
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
