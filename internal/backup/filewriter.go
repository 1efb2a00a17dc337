package backup

import (
	"bufio"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// Writer is a Visitor that writes a file. Its buffers keep their first
// error and return it from every later write, so only the last of a series is checked.
type Writer struct {
	file    *bufio.Writer
	sum     hash.Hash
	entries *flate.Writer
	summary Summary
	prefix  []byte // reused for what comes before an entry's value
}

// NewWriter begins a file.
func NewWriter(to io.Writer, handler string, taken time.Time) *Writer {
	w := &Writer{
		file:    bufio.NewWriterSize(to, 64<<10),
		sum:     sha256.New(),
		summary: Summary{Handler: handler, Taken: taken, Shards: 1},
	}
	summed := io.MultiWriter(w.file, w.sum)
	_, _ = fmt.Fprintf(summed, "%s%d\n", magic, version)
	w.entries, _ = flate.NewWriter(summed, flate.BestSpeed) // only a bad level fails
	_ = w.entry(headEntry, taken.UnixNano(), handler, []byte{format.Version})
	return w
}

func (w *Writer) entry(kind byte, number int64, key string, value []byte) error {
	w.prefix = binary.AppendVarint(append(w.prefix[:0], kind), number)
	w.prefix = append(binary.AppendUvarint(w.prefix, uint64(len(key))), key...)
	w.prefix = binary.AppendUvarint(w.prefix, uint64(len(value)))
	_, _ = w.entries.Write(w.prefix)
	_, err := w.entries.Write(value)
	return failedWrite(err)
}

func failedWrite(err error) error {
	if err != nil {
		return fmt.Errorf("write the backup: %w", err)
	}
	return nil
}

// Row implements storage.Visitor.
func (w *Writer) Row(row storage.Write) error {
	w.summary.Rows++
	return w.entry(row.Table.ID, row.Since, row.Key, row.Value)
}

// Intent implements storage.Visitor.
func (w *Writer) Intent(lock string, intent []byte) error {
	return w.entry(intentEntry, 0, lock, intent)
}

// NextShard implements Visitor.
func (w *Writer) NextShard() error {
	w.summary.Shards++
	return w.entry(shardEntry, 0, "", nil)
}

// Finish ends the file.
func (w *Writer) Finish(last storage.Token) (Summary, error) {
	w.summary.LastToken = last
	_ = w.entry(endEntry, int64(last), "", nil)
	if err := w.entries.Close(); err != nil {
		return Summary{}, failedWrite(err)
	}
	_, _ = w.file.Write(w.sum.Sum(nil))
	return w.summary, failedWrite(w.file.Flush())
}
