package replay

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/lastword/lastword/internal/wire"
)

// file is one that can be read more than once, with the same result even
// if rows are appended to it meanwhile.
type file struct {
	name     string
	file     *os.File
	size     int64
	spooled  bool              // and has yet to be removed
	readOnce bool              // it is a copy of a pipe
	encoding encoding.Encoding // nil unless one is named

	isJSON      bool
	isStream    bool // of JSON that is not an object a line
	bareReturns bool // lines end in CR alone, as some spreadsheets on a Mac save them
}

func openFile(ctx context.Context, path string, named encoding.Encoding) (*file, error) {
	in := &file{name: path, encoding: named}
	err := in.open(ctx)
	if err == nil {
		if err = in.examine(); err != nil {
			err = fmt.Errorf("%s: %w", in.name, err)
		}
	}
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

func (in *file) open(ctx context.Context) (err error) {
	if in.name == "-" {
		in.name = "standard input"
		return in.spool(ctx, os.Stdin)
	}
	if in.file, err = os.Open(in.name); err != nil {
		return err
	}
	info, err := in.file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; name the files in it", in.name)
	case !info.Mode().IsRegular():
		pipe := in.file
		in.file = nil
		return errors.Join(in.spool(ctx, pipe), pipe.Close())
	}
	in.size = info.Size()
	return nil
}

// spool copies what can only be read once to a temporary file.
func (in *file) spool(ctx context.Context, from io.Reader) (err error) {
	in.readOnce = true
	if in.file, err = os.CreateTemp("", "lastword-replay-"); err != nil {
		return err
	}
	// Where an open file can be removed, that leaves nothing behind a kill.
	in.spooled = os.Remove(in.file.Name()) != nil

	// Reading a terminal cannot be interrupted, so it is left behind instead.
	copied := make(chan error, 1)
	go func() {
		var err error
		in.size, err = io.Copy(in.file, from)
		copied <- err
	}()
	select {
	case err := <-copied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// close has nothing to report: the file was only read.
func (in *file) close() {
	_ = in.file.Close()
	if in.spooled {
		_ = os.Remove(in.file.Name())
	}
}

// examine finds the input's format.
func (in *file) examine() error {
	text, err := in.text()
	if err != nil {
		return err
	}
	start, _, err := readStart(text)
	if err != nil {
		return err
	}
	start = bytes.TrimSpace(start)
	firstLine, _, _ := bytes.Cut(start, []byte("\n"))
	in.bareReturns = bytes.Contains(bytes.TrimRight(firstLine, "\r"), []byte("\r"))
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(in.name), ".gz"))
	if bytes.HasPrefix(start, []byte("PK\x03\x04")) {
		return errors.New("this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
	}
	if bytes.Contains(firstLine, []byte{0}) {
		return fmt.Errorf("the file is %w: its first line has zero bytes", ErrEncoding)
	}
	start = afterPreamble(start)
	in.isStream = isJSONStream(start)
	in.isJSON = in.isStream || bytes.HasPrefix(start, []byte("{")) || extension == ".jsonl" || extension == ".ndjson" || extension == ".json"
	return nil
}

// rows calls yield with each row until that returns false. Its error is one
// that makes the rest of the input unreadable.
func (in *file) rows(reader *wire.Reader, yield func(row) bool) error {
	text, err := in.text()
	if err != nil {
		return err
	}
	if in.bareReturns {
		text = returnsAsNewlines{text}
	}
	checked := func(r row) bool {
		if err := in.checkText(r.text); err != nil {
			r.err = fmt.Errorf("the row is %w", err)
		}
		return yield(r)
	}
	switch buffered := bufio.NewReaderSize(text, bufferBytes); {
	case in.isStream:
		return jsonStream(buffered, checked)
	case in.isJSON:
		return jsonLines(buffered, checked)
	default:
		return csvRows(buffered, reader, in.checkText, checked)
	}
}
