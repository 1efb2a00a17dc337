// Package files reads the rows of CSV and JSON files as people save them, and
// gives each row as a JSON object.
//
// It works out a file's compression, format, separator and header row from the
// file's first bytes. It never guesses an encoding. It knows nothing of stores or
// handlers: a [wire.Reader] only tells it which columns are wanted.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
)

// File is an open input. Every reading of it gives the same rows, even if more are appended meanwhile.
type File struct {
	// Name is the path, or "standard input".
	Name string

	// IsPipe says that the input could be read only once, so the rows come from a temporary copy.
	IsPipe bool

	// WantsOther may be set to have Rows fill in Row.Other.
	WantsOther bool

	handle        *os.File
	size          int64             // when it was opened
	removeOnClose bool              // handle is a temporary copy that could not be removed while open
	encoding      encoding.Encoding // nil for UTF-8

	format      format
	arrayLines  bool // each line is an array, as opposed to the file being one
	bareReturns bool // lines end in CR alone, as some spreadsheets on a Mac save them
}

// Open opens a file, or standard input if the path is "-", and finds its format.
// enc is the encoding of a file that has no byte order mark, or nil for UTF-8.
func Open(ctx context.Context, path string, enc encoding.Encoding) (*File, error) {
	f := &File{Name: path, encoding: enc}
	if err := f.open(ctx); err != nil {
		f.Close()
		return nil, err
	}
	if err := f.detectFormat(); err != nil {
		f.Close()
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	}
	return f, nil
}

func (f *File) open(ctx context.Context) (err error) {
	if f.Name == "-" {
		f.Name = "standard input"
		return f.copyToTemp(ctx, os.Stdin)
	}
	if f.handle, err = os.Open(f.Name); err != nil {
		return err
	}
	info, err := f.handle.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; name the files in it", f.Name)
	case !info.Mode().IsRegular():
		pipe := f.handle
		f.handle = nil
		return errors.Join(f.copyToTemp(ctx, pipe), pipe.Close())
	}
	f.size = info.Size()
	return nil
}

// copyToTemp makes a pipe readable more than once.
func (f *File) copyToTemp(ctx context.Context, pipe io.Reader) (err error) {
	f.IsPipe = true
	if f.handle, err = os.CreateTemp("", "lastword-replay-"); err != nil {
		return err
	}
	// Most systems can remove an open file, and then a killed process leaves nothing behind.
	f.removeOnClose = os.Remove(f.handle.Name()) != nil

	// A read of a terminal cannot be interrupted, so the goroutine is abandoned if ctx ends.
	copied := make(chan error, 1)
	go func() {
		var err error
		f.size, err = io.Copy(f.handle, pipe)
		copied <- err
	}()
	select {
	case err := <-copied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Bytes returns the file as it is stored, without unzipping or decoding it.
func (f *File) Bytes() *io.SectionReader { return io.NewSectionReader(f.handle, 0, f.size) }

// Close releases the file. It returns no error, since the file was only read.
func (f *File) Close() {
	_ = f.handle.Close()
	if f.removeOnClose {
		_ = os.Remove(f.handle.Name())
	}
}
