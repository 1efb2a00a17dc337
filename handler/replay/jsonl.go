package replay

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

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
		for _, object := range objectsIn(whole) {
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
func objectsIn(line []byte) (objects [][]byte) {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
	if len(line) == 0 || isComment(line) {
		return nil
	}
	if bytes.HasSuffix(line, []byte("},")) {
		line = line[:len(line)-1]
	}
	if !bytes.Contains(line, []byte("}{")) && !bytes.Contains(line, []byte("}"+byteOrderMark)) {
		return [][]byte{line}
	}
	for rest := line; len(rest) > 0; {
		var object json.RawMessage
		if json.NewDecoder(bytes.NewReader(rest)).Decode(&object) != nil {
			return append(objects, rest)
		}
		objects, rest = append(objects, object), bytes.TrimSpace(bytes.TrimPrefix(rest[len(object):], []byte(byteOrderMark)))
	}
	return objects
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
