package replay

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lastword/lastword/internal/wire"
)

// file is one that can be read more than once, with the same result even
// if rows are appended to it meanwhile.
type file struct {
	name     string
	file     *os.File
	size     int64
	spooled  bool // and has yet to be removed
	readOnce bool // it is a copy of a pipe

	isJSON      bool
	isStream    bool // of JSON that is not an object a line
	windows1252 bool
	bareReturns bool // lines end in CR alone, as some spreadsheets on a Mac save them
	note        string
}

func openFile(ctx context.Context, path string) (*file, error) {
	in := &file{name: path}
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

const lookAhead = 256 << 10

// text returns the input from its start, unzipped and as UTF-8.
func (in *file) text() (*bufio.Reader, error) {
	text := bufio.NewReaderSize(io.NewSectionReader(in.file, 0, in.size), lookAhead)
	if magic, _ := text.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(text)
		if err != nil {
			return nil, explainGzip(err)
		}
		text = bufio.NewReaderSize(gzipErrors{unzipped}, lookAhead)
	}
	var fallback transform.Transformer = transform.Nop
	if in.windows1252 {
		fallback = charmap.Windows1252.NewDecoder()
	}
	// BOMOverride would replace bytes that are not UTF-8 after a UTF-8 mark.
	if mark, _ := text.Peek(3); string(mark) == "\xef\xbb\xbf" {
		_, err := text.Discard(len(mark))
		return text, err
	}
	return bufio.NewReaderSize(transform.NewReader(text, unicode.BOMOverride(fallback)), lookAhead), nil
}

type gzipErrors struct{ io.Reader }

func (g gzipErrors) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a Reader returns io.EOF itself
		err = explainGzip(err)
	}
	return n, err
}

func explainGzip(err error) error {
	return fmt.Errorf("the gzip data is cut short or damaged: %w", err)
}

// examine finds the input's format and encoding.
func (in *file) examine() error {
	text, err := in.text()
	if err != nil {
		return err
	}
	start, err := text.Peek(lookAhead)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start = bytes.TrimSpace(start)
	firstLine, _, _ := bytes.Cut(start, []byte("\n"))
	in.bareReturns = bytes.Contains(bytes.TrimRight(firstLine, "\r"), []byte("\r"))
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(in.name), ".gz"))
	if bytes.HasPrefix(start, []byte("PK\x03\x04")) {
		return errors.New("this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
	}
	start = afterPreamble(start)
	in.isStream = isJSONStream(start)
	in.isJSON = in.isStream || bytes.HasPrefix(start, []byte("{")) || extension == ".jsonl" || extension == ".ndjson" || extension == ".json"
	if in.isJSON {
		return nil
	}
	if in.windows1252, err = neverUTF8(text); in.windows1252 {
		in.note = "it is not UTF-8, and was read as Windows-1252"
	}
	return err
}

// neverUTF8 reports whether text has bytes beyond ASCII, none of which are
// UTF-8. A UTF-8 file with a damaged row must not have the rest misread.
func neverUTF8(text *bufio.Reader) (bool, error) {
	beyondASCII := false
	for {
		r, size, err := text.ReadRune()
		switch {
		case errors.Is(err, io.EOF):
			return beyondASCII, nil
		case err != nil || size > 1:
			return false, err
		}
		beyondASCII = beyondASCII || r == utf8.RuneError
	}
}

// rows calls yield with each row until that returns false. Its error is one
// that makes the rest of the input unreadable.
func (in *file) rows(reader *wire.Reader, yield func(row) bool) error {
	text, err := in.text()
	if err != nil {
		return err
	}
	if in.bareReturns {
		text = bufio.NewReaderSize(returnsAsNewlines{text}, lookAhead)
	}
	switch {
	case in.isStream:
		return jsonStream(text, yield)
	case in.isJSON:
		return jsonLines(text, yield)
	}
	return csvRows(text, reader, yield)
}

type returnsAsNewlines struct{ io.Reader }

func (r returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}
