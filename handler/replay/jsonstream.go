package replay

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// isJSONStream reports whether the start of a file, past its preamble, is JSON
// that is not laid out as an object a line.
func isJSONStream(start []byte) bool {
	if inside, isArray := bytes.CutPrefix(start, []byte("[")); isArray {
		inside = bytes.TrimSpace(inside)
		return bytes.HasPrefix(inside, []byte("{")) || bytes.HasPrefix(inside, []byte("]"))
	}
	inside, isObject := bytes.CutPrefix(start, []byte("{"))
	if inside = bytes.TrimLeft(inside, " \t"); !isObject || len(inside) == 0 || inside[0] == '\r' || inside[0] == '\n' {
		return isObject
	}
	var first json.RawMessage
	if json.NewDecoder(bytes.NewReader(start)).Decode(&first) != nil {
		return false
	}
	return bytes.ContainsAny(first, "\r\n") || bytes.HasPrefix(bytes.TrimLeft(start[len(first):], " \t"), []byte("{"))
}

// jsonStream reads objects however they are laid out, on their own or in arrays.
// After a mistake in the syntax there is no telling where the next one begins.
func jsonStream(text io.Reader, yield func(row) bool) error {
	start, _, err := readStart(text)
	if err != nil {
		return err
	}
	body := afterPreamble(start)
	line := 1 + bytes.Count(start[:len(start)-len(body)], []byte("\n"))
	text = io.MultiReader(bytes.NewReader(body), text)

	recent := &recorder{from: text}
	values := json.NewDecoder(recent)
	for inArray := false; ; {
		more := values.More()
		next, _ := bytes.CutPrefix(bytes.TrimSpace(recent.kept.Bytes()), []byte(","))
		if !inArray && bytes.HasPrefix(next, []byte(fence)) && isLastFence(values.Buffered(), text) {
			return nil
		}
		var object json.RawMessage
		var err error
		if !more || !inArray && bytes.HasPrefix(next, []byte("[")) {
			if _, err = values.Token(); errors.Is(err, io.EOF) && !inArray {
				return nil
			}
			inArray = !inArray
		} else {
			err = values.Decode(&object)
		}
		if err != nil {
			before := recent.kept.Len() - len(bytes.TrimLeft(recent.kept.Bytes(), ", \t\r\n"))
			return streamError(line+bytes.Count(recent.kept.Bytes()[:before], []byte("\n")), err)
		}

		line += bytes.Count(recent.takeUpTo(values.InputOffset()), []byte("\n"))
		var compact bytes.Buffer
		if json.Compact(&compact, object) == nil && !yield(row{line: line - bytes.Count(object, []byte("\n")), text: compact.Bytes()}) {
			return nil
		}
	}
}

func isLastFence(rest ...io.Reader) bool {
	const most = 1024
	text, err := io.ReadAll(io.LimitReader(io.MultiReader(rest...), most))
	return err == nil && len(text) < most && string(bytes.TrimSpace(text)) == fence
}

func streamError(line int, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("line %d: the JSON ends early; is the file cut short?", line)
	}
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		return fmt.Errorf("line %d: what starts here is not JSON, so nothing after it can be read: %w", line, err)
	}
	return fmt.Errorf("line %d: %w", line, err)
}
