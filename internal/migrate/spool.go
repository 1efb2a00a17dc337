package migrate

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// spool is a list of rows, without their values, in a temporary file. Only a walk finds
// all the rows of a namespace, and nothing can be written until that has ended.
type spool struct {
	rows int

	file    *os.File
	buffer  *bufio.Writer
	encoder *gob.Encoder
	decoder *gob.Decoder // nil until the first call of next

	page      []spooledRow // that has yet to be written
	pageBytes int          // of those rows' values
}

type spooledRow struct {
	Table uint8
	Key   string
	Since int64
}

// These bound what is read from the store, or written to it, in one request.
const (
	maxPageRows  = 2048
	maxPageBytes = 2 << 20
)

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "lastword-migrate-")
	if err != nil {
		return nil, spoolError(err)
	}
	_ = os.Remove(file.Name()) // so that a crash leaves no keys behind, where an open file can be removed
	buffer := bufio.NewWriter(file)
	return &spool{file: file, buffer: buffer, encoder: gob.NewEncoder(buffer)}, nil
}

func spoolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("list the rows in a temporary file, whose directory TMPDIR can change: %w", err)
}

func (s *spool) add(w storage.Write) error {
	s.rows++
	s.page = append(s.page, spooledRow{w.Table.ID, w.Key, w.Since})
	s.pageBytes += len(w.Key) + len(w.Value)
	if len(s.page) < maxPageRows && s.pageBytes < maxPageBytes {
		return nil
	}
	return s.endPage()
}

func (s *spool) endPage() error {
	if len(s.page) == 0 {
		return nil
	}
	err := s.encoder.Encode(s.page)
	s.page = s.page[:0]
	s.pageBytes = 0
	return spoolError(err)
}

// next returns the next page of the list, or none at its end. Nothing can be added afterwards.
func (s *spool) next() ([]storage.Write, error) {
	if s.decoder == nil {
		if err := errors.Join(s.endPage(), spoolError(s.buffer.Flush())); err != nil {
			return nil, err
		}
		if _, err := s.file.Seek(0, io.SeekStart); err != nil {
			return nil, spoolError(err)
		}
		s.decoder = gob.NewDecoder(s.file)
	}
	var page []spooledRow
	if err := s.decoder.Decode(&page); err != nil && !errors.Is(err, io.EOF) {
		return nil, spoolError(err)
	}
	tables := format.Tables()
	rows := make([]storage.Write, len(page))
	for i, row := range page {
		rows[i].Ref = storage.Ref{Table: storage.TableOf(tables, int64(row.Table)), Key: row.Key}
		rows[i].Since = row.Since
	}
	return rows, nil
}

func (s *spool) close() {
	_ = s.file.Close() // its content is of no more use
	_ = os.Remove(s.file.Name())
}
