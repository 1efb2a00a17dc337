package redisstore

import (
	"crypto/sha1"
	"encoding/binary"
	"math/bits"
	"strings"
	"unsafe"

	"github.com/lastword/lastword/internal/storage"
)

// layout.lua says how a table is laid out. This is what a reader needs of that.

// pageSize is the bytes of an average page. Splitting one holds up the server for some tens of milliseconds.
const pageSize = 2 << 20

// oldPage is OLD_PAGE in pages.lua.
const oldPage = -1

// metaTable is the table that is never paged.
const metaTable = "meta"

// isGroupable picks the table of marks.
func isGroupable(t *storage.Table) bool { return t.Expiring && !t.Ordered }

// pageMark is PAGE_MARK in layout.lua.
var pageMark = "\x00\xffpage\xff\x00"

// escapeKey keeps a row's key from being pageMark, and keeps keys in their order.
func escapeKey(key *string) *string {
	if rest, ok := strings.CutPrefix(*key, pageMark); ok {
		return new(pageMark + "\x00" + rest)
	}
	return key
}

// storedRow returns a row as it was written, given what Redis holds.
func storedRow(t *storage.Table, key, stored string) storage.Row {
	if rest, ok := strings.CutPrefix(key, pageMark+"\x00"); ok {
		key = pageMark + rest
	}
	ref := storage.Ref{Table: t, Key: key}
	return storage.Row{Ref: ref, Value: rowValue(ref, stored)}
}

// rowValue is storedRow for the value alone.
func rowValue(ref storage.Ref, stored string) []byte {
	switch {
	case stored == "":
		return nil
	case ref.Table.Expiring && len(stored) > prefixLen:
		stored = stored[prefixLen:]
	case ref.Key == "identity" && ref.Table.Name == metaTable:
		stored = strings.TrimPrefix(stored, storage.Fence) // FENCE in base.lua
	}
	return unsafe.Slice(unsafe.StringData(stored), len(stored)) // go-redis has made the string for us alone
}

// These are as in layout.lua.
const partsPerGroupedPage, groupsPerPart = 32, 1024

// place is three bytes that choose a row's page, and then the field of its group.
type place [5]byte

// placeOf uses SHA-1 only because that is the hash that a script has too.
func placeOf(key string) place {
	digest := sha1.Sum(unsafe.Slice(unsafe.StringData(key), len(key)))
	group := binary.BigEndian.Uint16(digest[3:]) % groupsPerPart
	binary.BigEndian.PutUint16(digest[3:], uint16(digest[2]%partsPerGroupedPage)*groupsPerPart+group)
	return place(digest[:len(place{})])
}

// groupArg is a place as the field of its group, in a command.
type groupArg place

func (g *groupArg) MarshalBinary() ([]byte, error) { return g[3:], nil }

// layout is what a table's header says about where its rows are.
type layout struct {
	parts    int
	grouped  bool
	draining bool
}

// decodeLayout reads LAYOUT or HEADER of layout.lua. A table that has no header is one hash.
func decodeLayout(header string) layout {
	const groupedAt, partsAt, cursorAt = 1, 2, 31
	if len(header) < partsAt+4 {
		return layout{parts: 1}
	}
	return layout{
		parts:    int(binary.BigEndian.Uint32([]byte(header[partsAt : partsAt+4]))),
		grouped:  header[groupedAt] == 1,
		draining: len(header) > cursorAt,
	}
}

// usesPlaces reports whether a row's place matters.
func (l layout) usesPlaces() bool { return l.parts > 1 || l.grouped }

// pageOf is as in places.lua.
func (l layout) pageOf(p place) int {
	span := 1 << bits.Len(uint(l.parts-1))
	part := (int(p[0])<<16 | int(p[1])<<8 | int(p[2])) % span
	if part >= l.parts {
		part -= span / 2
	}
	return part / l.partsPerPage()
}

func (l layout) partsPerPage() int {
	if l.grouped {
		return partsPerGroupedPage
	}
	return 1
}

// appendEntryHeader appends ENTRY of layout.lua.
func appendEntryHeader(out []byte, p place, keyLength, valueLength int) []byte {
	out = binary.BigEndian.AppendUint16(append(out, p[:3]...), uint16(keyLength))
	return binary.BigEndian.AppendUint32(out, uint32(valueLength))
}

// findInGroup returns the value of a row, or "" if the group does not have it.
func findInGroup(group, key string) string {
	const keyLengthAt, valueLengthAt, keyAt = 3, 5, 9 // ENTRY in layout.lua
	for len(group) >= keyAt {
		entry := []byte(group[:keyAt])
		valueAt := keyAt + int(binary.BigEndian.Uint16(entry[keyLengthAt:]))
		end := valueAt + int(binary.BigEndian.Uint32(entry[valueLengthAt:]))
		if end > len(group) {
			break
		}
		if group[keyAt:valueAt] == key {
			return group[valueAt:end]
		}
		group = group[end:]
	}
	if group != "" {
		return "\x00" // which no format has, so the caller reports the row as damaged, and not as absent
	}
	return ""
}
