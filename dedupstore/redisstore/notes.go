package redisstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/lastword/lastword/internal/storage"
)

// A note is written for every message, and read only after a crash. So a
// batch's notes are stored as one value, and finding one is the reader's work.

// appendNotes lists each claim's first lock and note, or nothing if none has a note.
func appendNotes(packed []byte, claims []storage.Claim) []byte {
	if !slices.ContainsFunc(claims, func(c storage.Claim) bool { return len(c.Note) > 0 }) {
		return packed
	}
	size := 0
	for i := range claims {
		size += 8 + len(claims[i].Locks[0]) + len(claims[i].Note)
	}
	packed = slices.Grow(packed, size)
	for i := range claims {
		lock, note := claims[i].Locks[0], claims[i].Note
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(lock))), lock...)
		packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(note))), note...)
	}
	return packed
}

// findNote returns the note of the claim that was granted lock.
func findNote(packed, results, lock string) ([]byte, bool) {
	next := func() (field string) {
		if len(packed) >= 4 {
			end := min(4+uint64(binary.BigEndian.Uint32([]byte(packed[:4]))), uint64(len(packed)))
			field, packed = packed[4:end], packed[end:]
		}
		return field
	}
	for _, status := range []byte(results) {
		if name, note := next(), next(); name == lock && storage.Status(status) <= storage.Inherited {
			return []byte(note), true
		}
	}
	return nil, false
}

// loadNotes turns the claims that the script found abandoned from Busy into Abandoned.
func (d *driver) loadNotes(ctx context.Context, space keyspace, b *storage.Batch, abandoned []any, reply *storage.Reply) error {
	loaded := map[storage.Token][]any{}
	for _, entry := range abandoned {
		pair, _ := entry.([]any)
		claim, holder := element[int64](pair, 0), storage.Token(element[int64](pair, 1))
		if loaded[holder] == nil {
			name := string(appendToken(nil, holder))
			stored, err := d.client.HMGet(ctx, space.notes(), name+"notes", name+"results").Result()
			if err != nil {
				return err
			}
			loaded[holder] = stored
		}
		if slices.Contains(loaded[holder], nil) {
			continue // someone else has settled them all since
		}
		note, ok := findNote(element[string](loaded[holder], 0), element[string](loaded[holder], 1), b.Claims[claim].Locks[0])
		if !ok {
			return damagedNotes(holder)
		}
		reply.Grants[claim] = storage.Grant{Status: storage.Abandoned, Holder: holder, Note: note}
	}
	return nil
}

func damagedNotes(holder storage.Token) error {
	return fmt.Errorf("%w: the notes of token %d are damaged", storage.ErrVersion, holder)
}
