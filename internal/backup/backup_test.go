package backup_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastword/lastword/internal/backup"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/statetest"
)

// newHandler has records, a tie, marks that expire, and a message that is being run.
func newHandler(t *testing.T) *statetest.Handler {
	h := statetest.New(t, rule.Policy{History: true, Retention: time.Hour}, state.TieSettings{})
	h.Send(statetest.Message("a", "k", 1, statetest.Large("a")))
	h.Send(statetest.Message("b", "k", 1, `2`))
	running := h.Entry(statetest.Message("c", "other", 1, `3`))
	claim := storage.Claim{Locks: []string{running.Lock}, Intent: running.AppendIntent(nil)}
	_, err := h.NS.Rows.Exchange(t.Context(), &storage.Batch{Lease: time.Hour, Claims: []storage.Claim{claim}})
	statetest.Must(t, err)
	return h
}

func fileOf(t *testing.T, ns *state.Namespace) ([]byte, backup.Summary) {
	var file bytes.Buffer
	writer := backup.NewWriter(&file, ns.Name, statetest.Start)
	last, err := ns.Walk(t.Context(), writer)
	statetest.Must(t, err)
	summary, err := writer.Finish(last)
	statetest.Must(t, err)
	return file.Bytes(), summary
}

type oneShard struct{ storage.Visitor }

func (oneShard) NextShard() error { return errors.New("there is a second shard") }

func beginRestoring(t *testing.T, driver storage.Driver, file []byte) *backup.Restoration {
	r, err := backup.BeginRestoration(t.Context(), driver, backup.Summary{Handler: "h", Shards: 1}, "h")
	statetest.Must(t, err)
	_, err = backup.Read(bytes.NewReader(file), format.Tables(), r)
	statetest.Must(t, err)
	return r
}

func TestFileHoldsAllOfAWalk(t *testing.T) {
	h := newHandler(t)
	file, written := fileOf(t, h.NS)
	got := statetest.NewDump()
	read, err := backup.Read(bytes.NewReader(file), format.Tables(), oneShard{got})
	statetest.Must(t, err)
	statetest.Equal(t, "summary", read, written)
	statetest.Equal(t, "intents", len(got.Intents), 1)
	statetest.Equal(t, "contents", got, statetest.DumpOf(t, h.NS))
}

func TestDamagedFileIsRefusedBeforeAnyRowIsShown(t *testing.T) {
	file, _ := fileOf(t, newHandler(t).NS)
	for i := range file {
		changed := slices.Clone(file)
		changed[i] ^= 1
		for _, bad := range [][]byte{changed, file[:i]} {
			shown := statetest.NewDump()
			if _, err := backup.Read(bytes.NewReader(bad), format.Tables(), oneShard{shown}); !errors.Is(err, backup.ErrBad) || len(shown.Rows) > 0 {
				t.Fatalf("damaged at byte %d: %v, after %d rows", i, err, len(shown.Rows))
			}
		}
	}
}

func TestRestoredStateIsTheSameUnderANewIdentity(t *testing.T) {
	h, driver := newHandler(t), statetest.NewDriver()
	file, _ := fileOf(t, h.NS)
	r := beginRestoring(t, driver, file)
	if _, err := state.Find(t.Context(), driver, "h"); !errors.Is(err, state.ErrRestoring) {
		t.Errorf("before it is finished: %v", err)
	}
	statetest.Must(t, r.Finish())

	restored, err := state.Find(t.Context(), driver, "h")
	statetest.Must(t, err)
	if bytes.Equal(restored.Guard.Value, h.NS.Guard.Value) {
		t.Error("a replica of the old state could write to the restored one")
	}
	got, want := statetest.DumpOf(t, restored), statetest.DumpOf(t, h.NS)
	delete(got.Rows, format.LossRef)
	statetest.Equal(t, "the identity's copy", got.Rows[format.IdentityCopyRef].Value, restored.Guard.Value)
	for _, ref := range []storage.Ref{format.IdentityRef, format.IdentityCopyRef} {
		delete(got.Rows, ref)
		delete(want.Rows, ref)
	}
	statetest.Equal(t, "contents", got, want)

	if _, err := backup.BeginRestoration(t.Context(), driver, backup.Summary{Handler: "h", Shards: 1}, "h"); !errors.Is(err, state.ErrExists) {
		t.Errorf("restoring over it: %v", err)
	}
}

func TestLaterRestoreOvertakesAnUnfinishedOne(t *testing.T) {
	file, _ := fileOf(t, newHandler(t).NS)
	driver := statetest.NewDriver()
	earlier := beginRestoring(t, driver, file)
	later := beginRestoring(t, driver, file)
	if err := earlier.Finish(); err == nil || !strings.Contains(err.Error(), "overtaken") {
		t.Errorf("the earlier one: %v", err)
	}
	statetest.Must(t, later.Finish())
}

func TestRestoreRefusesAStoreWhoseTokensWouldFall(t *testing.T) {
	last := storage.Token(time.Now().Add(time.Hour).UnixMicro())
	_, err := backup.BeginRestoration(t.Context(), statetest.NewDriver(), backup.Summary{Handler: "h", Shards: 1, LastToken: last}, "h")
	if err == nil || !strings.Contains(err.Error(), "fencing tokens would fall") {
		t.Errorf("got %v", err)
	}
}

func TestAuditNamesAnyRowThatIsCutShort(t *testing.T) {
	dump := statetest.DumpOf(t, newHandler(t).NS)
	var audit backup.Audit
	for _, row := range dump.Rows {
		statetest.Must(t, audit.Row(row))
		if row.Table.Name == "data" { // any bytes will do there
			continue
		}
		row.Value = row.Value[:len(row.Value)-1]
		err := new(backup.Audit).Row(row)
		if !errors.Is(err, storage.ErrVersion) || !strings.Contains(err.Error(), "of table "+row.Table.Name) {
			t.Errorf("%s %q: %v", row.Table.Name, row.Key, err)
		}
	}
	for lock, intent := range dump.Intents {
		statetest.Must(t, audit.Intent(lock, []byte(intent)))
		statetest.Must(t, audit.Finish())
		statetest.Must(t, audit.Intent(lock, []byte(intent[:len(intent)-1])))
	}
	if err := audit.Finish(); !errors.Is(err, storage.ErrVersion) {
		t.Errorf("with an intent that is cut short: %v", err)
	}
}
