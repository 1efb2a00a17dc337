package redisstore

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/lastword/lastword/internal/storage"
)

// maxRunRows is MAX_ROWS in base.lua.
const maxRunRows = 1000

// rowRuns turns a batch's writes into the runs of batch.lua. Its arguments are pointers
// wherever they can be, since those become interfaces without allocating.
type rowRuns struct {
	packed []byte
	args   []any // keys and values, or entries

	writes []*storage.Write
	placed []placedWrite
	values []bytesArg // the arguments for expiring rows
	buffer []byte     // holds those
}

func (r *rowRuns) reset() {
	clear(r.args)
	clear(r.writes)
	clear(r.values)
	*r = rowRuns{r.packed[:0], r.args[:0], r.writes[:0], r.placed[:0], r.values[:0], r.buffer[:0]}
}

// addCommits leaves out the commits whose result is 0.
func (r *rowRuns) addCommits(space *space, commits []storage.Commit, results []byte) {
	var tables []*storage.Table
	for i := range commits {
		for j := range commits[i].Writes {
			if t := commits[i].Writes[j].Table; results[i] == 1 && !slices.Contains(tables, t) {
				tables = append(tables, t)
			}
		}
	}
	for _, t := range tables {
		r.writes = r.writes[:0]
		for i := range commits {
			for j := range commits[i].Writes {
				if w := &commits[i].Writes[j]; results[i] == 1 && w.Table == t {
					r.writes = append(r.writes, w)
				}
			}
		}
		r.addTable(r.writes, space.layoutOf(t))
	}
}

func (r *rowRuns) addTable(writes []*storage.Write, l layout) {
	slices.SortFunc(writes, compareRuns)
	for len(writes) > 0 {
		size := 1
		for size < min(len(writes), maxRunRows) && compareRuns(writes[0], writes[size]) == 0 {
			size++
		}
		r.addRun(writes[:size], l)
		writes = writes[size:]
	}
}

// compareRuns is zero for writes that can share a run. Deletes come in the last,
// so that a table is not emptied only to be made again.
func compareRuns(a, b *storage.Write) int {
	return cmp.Or(cmp.Compare(listedIn(b), listedIn(a)), cmp.Compare(flag(hasKnownGrowth(b)), flag(hasKnownGrowth(a))))
}

func hasKnownGrowth(w *storage.Write) bool {
	return w.Replaces && w.OldSize > 0 && w.Value != nil && !w.Table.Expiring
}

// listedIn returns the bucket whose expiry list is to have a row.
func listedIn(w *storage.Write) bucket {
	if !w.Table.Expiring || w.Value == nil {
		return never
	}
	return bucketOf(w.Since)
}

// placedWrite is a write with where its row was when its table was last seen.
type placedWrite struct {
	*storage.Write
	place place
	page  int
}

// addRun leaves out places that the table did not need when last seen. The script can work them out.
func (r *rowRuns) addRun(writes []*storage.Write, l layout) {
	t := writes[0].Table
	asEntries := isGroupable(t)
	hasPlaces := asEntries || l.usesPlaces()
	r.placed = r.placed[:0]
	for _, w := range writes {
		placed := placedWrite{Write: w}
		if hasPlaces {
			placed.place = placeOf(*escapeKey(&w.Key))
			placed.page = l.pageOf(placed.place)
		}
		r.placed = append(r.placed, placed)
	}
	slices.SortFunc(r.placed, func(a, b placedWrite) int { return a.page - b.page })

	deletes := slices.ContainsFunc(writes, func(w *storage.Write) bool { return w.Value == nil })
	out := append(appendField(r.packed, t.Name), flag(t.Ordered))
	out = listedIn(writes[0]).appendPrefix(out)
	out = binary.BigEndian.AppendUint16(append(out, flag(deletes)), uint16(len(writes)))
	out = append(out, flag(asEntries), flag(hasKnownGrowth(writes[0])))
	out = appendDouble(out, float64(addedBytes(writes)))
	out = appendNested(out, func(out []byte) []byte {
		for i := 0; hasPlaces && i < len(r.placed); i++ {
			out = append(out, r.placed[i].place[:]...)
		}
		return out
	})
	out = appendNested(out, func(out []byte) []byte { return appendSpans(out, r.placed) })
	r.packed = append(binary.BigEndian.AppendUint32(out, uint32(l.parts)), byte(l.partsPerPage()))

	for _, w := range r.placed {
		key := escapeKey(&w.Key)
		switch {
		case asEntries:
			r.addEntry(w.place, *key, w.Write)
		case t.Expiring:
			r.args = append(r.args, key)
			r.addExpiring(len(r.buffer), w.Write)
		default:
			r.args = append(r.args, key, (*bytesArg)(&w.Value))
		}
	}
	clear(r.placed) // so that the pool keeps no write alive
}

// addedBytes returns a run's bytes, as rows.lua describes them.
func addedBytes(writes []*storage.Write) (bytes int) {
	for _, w := range writes {
		if hasKnownGrowth(w) {
			bytes += len(w.Value) - int(w.OldSize)
		} else {
			bytes += len(w.Key) + len(w.Value)
		}
	}
	return bytes
}

// appendSpans appends a SPAN of layout.lua for each page of some writes, which are sorted by page.
func appendSpans(out []byte, writes []placedWrite) []byte {
	first := 0
	for i, w := range writes {
		if i+1 < len(writes) && writes[i+1].page == w.page {
			continue
		}
		out = append(out, byte(w.page>>16), byte(w.page>>8), byte(w.page))
		out = binary.BigEndian.AppendUint16(out, uint16(first+1))
		out = binary.BigEndian.AppendUint16(out, uint16(i+1))
		first = i + 1
	}
	return out
}

func (r *rowRuns) addEntry(p place, key string, w *storage.Write) {
	start, valueLength := len(r.buffer), 0
	if w.Value != nil {
		valueLength = prefixLen + len(w.Value)
	}
	r.buffer = append(appendEntryHeader(r.buffer, p, len(key), valueLength), key...)
	r.addExpiring(start, w)
}

// addExpiring appends a value to the buffer, after its bucket, and makes an argument of all from start on.
func (r *rowRuns) addExpiring(start int, w *storage.Write) {
	if w.Value != nil {
		r.buffer = append(bucketOf(w.Since).appendPrefix(r.buffer), w.Value...)
	}
	// When either slice grows, earlier arguments keep its old array, which stays as it was.
	r.values = append(r.values, r.buffer[start:])
	r.args = append(r.args, &r.values[len(r.values)-1])
}

func flag(isSet bool) byte {
	if isSet {
		return 1
	}
	return 0
}
