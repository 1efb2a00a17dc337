package backup

import (
	"bufio"
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Read checks a file's checksum, and then shows a visitor its rows and intents.
// It reads the file from its start. A row of any table but the given ones is an error.
func Read(file io.ReadSeeker, tables []*storage.Table, visitor Visitor) (Summary, error) {
	start, length, err := verify(file)
	if err != nil {
		return Summary{}, err
	}
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return Summary{}, err
	}
	summary := Summary{Shards: 1}
	entries := bufio.NewReader(flate.NewReader(io.LimitReader(file, length)))
	for first := true; ; first = false {
		e, err := readEntry(entries)
		table := storage.TableOf(tables, int64(e.kind))
		switch {
		case err != nil:
			err = Bad("it is damaged: %w", err)
		case first != (e.kind == headEntry):
			err = Bad("it is damaged: its head is out of place")
		case first:
			summary.Handler = string(e.key)
			summary.Taken = time.Unix(0, e.number).UTC()
			summary.ByFormat1 = len(e.value) == 0
		case e.kind == endEntry:
			summary.LastToken = storage.Token(e.number)
			return summary, nil
		case e.kind == shardEntry:
			summary.Shards++
			err = visitor.NextShard()
		case e.kind == intentEntry:
			err = visitor.Intent(string(e.key), e.value)
		case table == nil:
			err = Bad("it has a table number %d, which this Lastword does not know", e.kind)
		default:
			summary.Rows++
			row := storage.Set(storage.Ref{Table: table, Key: string(e.key)}, e.value)
			row.Since = e.number
			err = visitor.Row(row)
		}
		if err != nil {
			return summary, err
		}
	}
}

// verify checks a file's first line and its checksum, and returns where its entries are.
func verify(file io.ReadSeeker) (start, length int64, _ error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("a backup is read more than once, so it cannot be a pipe: %w", err)
	}
	in := bufio.NewReaderSize(file, 64<<10)
	head, err := in.Peek(len(magic) + 8)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, 0, err
	}
	line, _, _ := strings.Cut(string(head), "\n")
	stated, isBackup := strings.CutPrefix(line, magic)
	n, notNumber := strconv.Atoi(stated)
	switch {
	case size == 0:
		return 0, 0, Bad("it is empty")
	case !isBackup && !strings.HasPrefix(magic, line):
		return 0, 0, Bad("it does not begin as a backup does")
	case isBackup && notNumber == nil && n != version:
		return 0, 0, Bad("it is in format %d, and this Lastword reads format %d", n, version)
	}

	start = int64(len(line) + 1)
	length = size - start - sha256.Size
	sum := sha256.New()
	stored := make([]byte, sha256.Size)
	if length > 0 {
		if _, err = io.CopyN(sum, in, start+length); err == nil {
			_, err = io.ReadFull(in, stored)
		}
		if err != nil {
			return 0, 0, err
		}
	}
	if !bytes.Equal(sum.Sum(nil), stored) {
		return 0, 0, Bad("it is cut short or damaged: its checksum is wrong")
	}
	return start, length, nil
}

type entry struct {
	kind       byte
	number     int64
	key, value []byte
}

func readEntry(in *bufio.Reader) (e entry, err error) {
	if e.kind, err = in.ReadByte(); err == nil {
		e.number, err = binary.ReadVarint(in)
	}
	if err == nil {
		e.key, err = readBytes(in)
	}
	if err == nil {
		e.value, err = readBytes(in)
	}
	return e, err
}

func readBytes(in *bufio.Reader) ([]byte, error) {
	const maxLength = 512 << 20 // as much as Redis holds in one value
	length, err := binary.ReadUvarint(in)
	if err == nil && length > maxLength {
		err = fmt.Errorf("an entry has %d bytes", length)
	}
	if err != nil {
		return nil, err
	}
	value := make([]byte, length)
	_, err = io.ReadFull(in, value)
	return value, err
}
