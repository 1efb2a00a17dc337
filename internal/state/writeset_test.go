package state

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/storage"
)

// storedRows is a Fetcher that counts its reads. The row "broken" cannot be read.
type storedRows struct {
	values  map[string]string
	fetches int
}

var errBroken = errors.New("broken")

func (*storedRows) Token() (storage.Token, error) { return 1, nil }

func (r *storedRows) Fetch(ref storage.Ref) ([]byte, error) {
	r.fetches++
	if ref.Key == "broken" {
		return nil, errBroken
	}
	if value, ok := r.values[ref.Key]; ok {
		return []byte(value), nil
	}
	return nil, nil
}

// newWriteSet has read the rows "stored" and "absent" with its locks, and padding more that are absent.
func newWriteSet(padding int) (*WriteSet, *storedRows) {
	refs := []storage.Ref{format.RecordRef("stored"), format.RecordRef("absent")}
	for i := range padding {
		refs = append(refs, format.RecordRef(strconv.Itoa(i)))
	}
	values := make([][]byte, len(refs))
	values[0] = []byte("old")
	rows := &storedRows{values: map[string]string{"unread": "old"}}
	s := new(WriteSet)
	s.Reset(new(Namespace), refs, values, rows, time.Now)
	return s, rows
}

// describeWrites returns "key=value" for each write, with "!" if it replaces a row.
func describeWrites(t *testing.T, s *WriteSet) string {
	writes, err := s.AppendWrites(nil)
	if err != nil {
		t.Fatal(err)
	}
	var described []string
	for _, w := range writes {
		text := w.Key + "=" + string(w.Value)
		if w.Replaces {
			text += "!"
		}
		described = append(described, text)
	}
	return strings.Join(described, " ")
}

func TestWriteSetWritesOnlyWhatHasChanged(t *testing.T) {
	// Each step is "key=value", or "key+value" for putNew. No value deletes.
	for steps, want := range map[string]string{
		"stored=old":          "",
		"stored=a stored=b":   "stored=b!",
		"stored=":             "stored=!",
		"absent=a":            "absent=a",
		"absent=a absent=":    "",
		"unread=":             "unread=",
		"new+a new=":          "",
		"unread= unread+a":    "unread=a",
		"unread=a unread=":    "unread=",
		"absent=a stored=new": "stored=new! absent=a",
	} {
		for _, padding := range []int{0, 100} { // without and with the index
			s, _ := newWriteSet(padding)
			for step := range strings.FieldsSeq(steps) {
				at := strings.IndexAny(step, "=+")
				ref := format.RecordRef(step[:at])
				var value []byte
				if at+1 < len(step) {
					value = []byte(step[at+1:])
				}
				if step[at] == '+' {
					s.putNew(ref, value)
				} else {
					s.put(ref, value)
				}
				if got := s.get(ref); !bytes.Equal(got, value) {
					t.Errorf("%s: read %q after %s", steps, got, step)
				}
			}
			if got := describeWrites(t, s); got != want {
				t.Errorf("%s with %d more rows: wrote %q, want %q", steps, padding, got, want)
			}
			if again := describeWrites(t, s); again != "" {
				t.Errorf("%s: wrote %q again", steps, again)
			}
		}
	}
}

func TestWriteSetDeletesARowThatAnEarlierCommitWrote(t *testing.T) {
	s, _ := newWriteSet(0)
	s.put(format.RecordRef("absent"), []byte("a"))
	describeWrites(t, s)
	s.put(format.RecordRef("absent"), nil)
	if got := describeWrites(t, s); got != "absent=!" {
		t.Errorf("wrote %q", got)
	}
}

func TestWriteSetFetchesOnceAndKeepsItsFirstFailure(t *testing.T) {
	s, rows := newWriteSet(0)
	for _, key := range []string{"stored", "unread", "unread", "broken", "another"} {
		s.get(format.RecordRef(key))
	}
	if _, err := s.AppendWrites(nil); !errors.Is(err, errBroken) || rows.fetches != 2 {
		t.Errorf("got %v after %d fetches", err, rows.fetches)
	}
}

func TestAHeartbeatIsAdvisoryAndItsCountsAreNot(t *testing.T) {
	s, _ := newWriteSet(0)
	s.MarkSeen(format.Replica{Name: "replica"})
	s.AddActivity(make(format.Counts, len(rule.Verdicts)))
	writes, err := s.AppendWrites(nil)
	if err != nil || len(writes) != 2 || !writes[0].Advisory || writes[1].Advisory {
		t.Errorf("got %+v, %v", writes, err)
	}
}
