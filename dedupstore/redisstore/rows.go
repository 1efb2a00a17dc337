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
	values []bytesArg // the arguments for expiring rows
	buffer []byte     // holds those
}

func (r *rowRuns) reset() {
	clear(r.args)
	clear(r.writes)
	clear(r.values)
	*r = rowRuns{r.packed[:0], r.args[:0], r.writes[:0], r.values[:0], r.buffer[:0]}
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

// addRun leaves out places that the table did not need when last seen. The script can work them out.
func (r *rowRuns) addRun(writes []*storage.Write, l layout) {
	t := writes[0].Table
	asEntries := isGroupable(t)
	deletes, growth := false, 0
	for _, w := range writes {
		deletes = deletes || w.Value == nil
		growth += len(w.Value) - int(w.OldSize)
	}
	out := appendField(r.packed, t.Name)
	out = append(out, flag(t.Ordered), flag(asEntries), flag(deletes), flag(hasKnownGrowth(writes[0])))
	out = appendDouble(out, float64(growth))
	out = listedIn(writes[0]).appendPrefix(out)
	out = binary.BigEndian.AppendUint16(out, uint16(len(writes)))
	r.packed = appendNested(out, func(out []byte) []byte {
		for _, w := range writes {
			key := escapeKey(&w.Key)
			var p place
			if asEntries || l.usesPlaces() {
				p = placeOf(*key)
				out = append(out, p[:]...)
			}
			switch {
			case asEntries:
				r.addEntry(p, *key, w)
			case t.Expiring:
				r.args = append(r.args, key)
				r.addExpiring(len(r.buffer), w)
			default:
				r.args = append(r.args, key, (*bytesArg)(&w.Value))
			}
		}
		return out
	})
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
