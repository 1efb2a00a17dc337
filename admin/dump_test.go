package admin_test

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/conflicts"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/handler/replay"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

// dump spells what the public API shows of some handlers.
func (w *world) dump(names ...string) string {
	var out strings.Builder
	ctx, queue := w.Context(), conflicts.New(w.store)
	printf := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	for _, name := range names {
		s := w.status(name)
		printf("handler %s: once %t, no code %t, %d records, %d IDs, open %v since %s, waiting %d %d %d",
			name, s.Mode == handler.Once, s.NoCode, s.Records, s.IDs, s.OpenCases, stamp(s.OldestOpenCase), s.Decisions, s.Announcements, s.Emitted)
		periods, err := queue.Activity(ctx, name, epoch)
		testenv.Must(w, err)
		for _, p := range periods {
			printf("verdicts from %s: %v", stamp(p.Start), p.Verdicts)
		}
		if s.Mode != handler.Once && name != "swept" { // which has only digests
			for m, err := range replay.Records(ctx, w.store, name) {
				testenv.Must(w, err)
				printf("record %s", spell(m))
			}
			for v, err := range replay.History(ctx, w.store, name) {
				testenv.Must(w, err)
				printf("version until %s: %s", cmp.Or(v.ValidToVersion.String(), stamp(v.ValidTo)), spell(v.Message))
				w.explain(printf, name, v.ID)
			}
		}
		for c, err := range queue.List(ctx, conflicts.Filter{Handler: name}) {
			testenv.Must(w, err)
			printf("case %s: %s %s %q %q, revision %d, standing %d, %q", c.ID, c.State, c.Kind, c.Key, c.FieldGroup, c.Revision, c.Standing, c.Reason)
			for _, m := range c.Contenders {
				printf("  contender %s", spell(m))
			}
			for _, e := range c.Trail {
				printf("  at %s: %s by %q, %q %q", stamp(e.At), e.What, e.By, e.Detail, e.Note)
			}
			if d := c.Decision; d != nil {
				printf("  decision: %s %q %q", d.Action, d.ID, d.Data)
			}
		}
	}
	w.explain(printf, names[0], "waiting")
	return out.String()
}

func (w *world) explain(printf func(string, ...any), handler, id string) {
	explanations, err := conflicts.New(w.store).Explain(w.Context(), handler, id)
	testenv.Must(w, err)
	for _, e := range explanations {
		if m := e.Message; m != nil {
			printf("  mark: %q at %s, %q", m.Verdict, stamp(m.At), m.Failure)
		}
	}
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func spell(m bus.Message) string {
	if len(m.Data) > 200 {
		m.Data = fmt.Appendf(nil, `"%d bytes, %x"`, len(m.Data), sha256.Sum256(m.Data))
	}
	return string(m.Line())
}

// bytes returns all that is stored of a handler, however it could be reached.
func (w *world) bytes(name string) string {
	var all transcript
	_, err := testenv.Driver(w.store).Walk(w.Context(), name, format.Tables(), &all)
	testenv.Must(w, err)
	return all.String()
}

type transcript struct{ strings.Builder }

func (t *transcript) Row(w storage.Write) error { return t.Intent(w.Table.Name+" "+w.Key, w.Value) }

func (t *transcript) Intent(lock string, note []byte) error {
	_, err := fmt.Fprintf(t, "%s %s\n", lock, note)
	return err
}

func (t *transcript) NextShard() error { return t.Intent("next shard", nil) }
