package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// output writes lines. The first error is kept for flush.
type output struct {
	direct     io.Writer
	buffer     *bufio.Writer
	isTerminal bool
}

func newOutput(w io.Writer) *output {
	o := &output{direct: w, buffer: bufio.NewWriterSize(w, 64<<10)}
	if file, ok := w.(*os.File); ok {
		info, err := file.Stat()
		o.isTerminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return o
}

// line reports whether output is still working.
func (o *output) line(text []byte) bool {
	if o.isTerminal {
		text = escapeControls(text)
	}
	_, _ = o.buffer.Write(text) // the error sticks
	return o.buffer.WriteByte('\n') == nil
}

func (o *output) flush() error {
	if err := o.buffer.Flush(); err != nil {
		return fmt.Errorf("write the output: %w", err)
	}
	return nil
}

// escapeControls keeps messages' text from commanding a terminal, in a way
// that leaves JSON the same value.
func escapeControls(text []byte) []byte {
	var out []byte
	for _, r := range string(text) {
		if r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

// cell fits a message's text on one line of a table.
func cell(text string, width int) string {
	for _, r := range text {
		if !unicode.IsPrint(r) || r == utf8.RuneError {
			text = strconv.Quote(text)
			break
		}
	}
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	if text == "" {
		return "-"
	}
	return text
}

// marshal leaves <, > and & as they are.
func marshal[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
