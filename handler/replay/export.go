package replay

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"time"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/dedupstore"
	"github.com/lastword/lastword/internal/wire"
)

// ExportOptions say what [Export] writes, and how.
type ExportOptions struct {
	// History writes the versions of [History], with valid_from, valid_to and
	// is_current. AsOf, if set, writes [RecordsAt]. The default is [Records].
	History bool
	AsOf    time.Time

	// Tombstones includes deletes.
	Tombstones bool

	// CSV has a column for each member of line form, with the data as JSON. Text that a
	// spreadsheet would run as a formula gets a ' before it, unless KeepFormulas is set.
	CSV, KeepFormulas bool
}

// Export writes a handler's records in line form, a line each: see [bus.Message.Line].
// The same state gives the same bytes. Each call of w has whole lines.
func Export(ctx context.Context, w io.Writer, store *dedupstore.Store, handler string, options ExportOptions) error {
	const bytesAtOnce = 64 << 10
	if options.History && !options.AsOf.IsZero() {
		return errors.New("an export is of history or as of a time, not both")
	}
	var out bytes.Buffer
	if options.CSV && options.History {
		out.WriteString(csvColumns + ",valid_from,valid_to,is_current\n")
	} else if options.CSV {
		out.WriteString(csvColumns + "\n")
	}
	for v, err := range options.versions(ctx, store, handler) {
		if err == nil && (!v.Deleted || options.Tombstones) {
			err = options.write(&out, v)
		}
		if err == nil && out.Len() >= bytesAtOnce {
			_, err = out.WriteTo(w)
		}
		if err != nil {
			return err
		}
	}
	_, err := out.WriteTo(w)
	return err
}

func (o *ExportOptions) versions(ctx context.Context, store *dedupstore.Store, handler string) iter.Seq2[Version, error] {
	if o.History {
		return History(ctx, store, handler)
	}
	records := Records(ctx, store, handler)
	if !o.AsOf.IsZero() {
		records = RecordsAt(ctx, store, handler, o.AsOf)
	}
	return func(yield func(Version, error) bool) {
		records(func(m bus.Message, err error) bool { return yield(Version{Message: m}, err) })
	}
}

func (o *ExportOptions) write(out *bytes.Buffer, v Version) error {
	line, from, to := v.Line(), v.Time.Format(time.RFC3339Nano), ""
	if !v.ValidTo.IsZero() {
		to = v.ValidTo.Format(time.RFC3339Nano)
	}
	if o.CSV {
		cells, err := o.cells(v.Message, line)
		if err != nil {
			return err
		}
		if o.History {
			cells = append(cells, from, to, strconv.FormatBool(to == ""))
		}
		return csv.NewWriter(out).WriteAll([][]string{cells})
	}
	switch members := line[:len(line)-1]; {
	case o.History && to == "":
		line = fmt.Appendf(members, `,"valid_from":%q,"valid_to":null,"is_current":true}`, from)
	case o.History:
		line = fmt.Appendf(members, `,"valid_from":%q,"valid_to":%q,"is_current":false}`, from, to)
	}
	out.Write(line)
	return out.WriteByte('\n')
}

const csvColumns = "id,key,source,time,type,seq,deleted,data,data_base64"

// cells spells the time and the data as the record's line form does.
func (o *ExportOptions) cells(m bus.Message, lineForm []byte) ([]string, error) {
	var spelt struct {
		Time       string          `json:"time"`
		Data       json.RawMessage `json:"data"`
		DataBase64 string          `json:"data_base64"`
	}
	err := json.Unmarshal(lineForm, &spelt)
	text := wire.NoFormula
	if o.KeepFormulas {
		text = func(s string) string { return s }
	}
	seq := ""
	if m.Seq.Valid {
		seq = strconv.FormatInt(m.Seq.N, 10)
	}
	return []string{
		text(m.ID), text(m.Key), text(m.Source), spelt.Time, text(m.Type), seq, strconv.FormatBool(m.Deleted), string(spelt.Data), text(spelt.DataBase64),
	}, err
}
