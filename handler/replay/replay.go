// Package replay feeds files of old messages to a handler, and reads back the
// records that result. A replay is safe to repeat: rows that have been settled
// are duplicates.
package replay

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler"
	"github.com/lastword/lastword/internal/engine"
	"github.com/lastword/lastword/internal/wire"
)

// Options are the settings of a replay.
type Options struct {
	// Fields maps a row's columns or JSON paths to stamps, in place of the
	// handler's Config.Fields. The row is then the data, unless Fields.Data is
	// set, and a row's ID is derived from its value, unless Fields.ID is.
	// If no field is named, rows are in line form: see [bus.Message.Line].
	// Without a TimeFormat, any usual spelling of a time will do, unless it is ambiguous.
	Fields bus.Fields

	// KeepGoing makes cases of invalid rows. Otherwise they stop the replay
	// before anything is written.
	KeepGoing bool
}

// Summary says what a replay did.
type Summary struct {
	// Read is the number of rows settled, and the sum of Verdicts.
	Read     int
	Verdicts map[handler.Verdict]int

	// Invalid describes the rows that became invalid cases, and is nil if there were none.
	Invalid *InvalidRowsError

	// Notes are things about the input that a person should know.
	Notes []string
}

// InvalidRowsError reports the rows that cannot be read as messages.
type InvalidRowsError struct {
	Count int

	// First holds an error for each of the first twenty, which starts with its file and line.
	First []error
}

func (e *InvalidRowsError) Error() string {
	var text strings.Builder
	if e.Count == 1 {
		text.WriteString("1 row is invalid:")
	} else {
		fmt.Fprintf(&text, "%d rows are invalid:", e.Count)
	}
	for _, err := range e.First {
		fmt.Fprintf(&text, "\n  %v", err)
	}
	if more := e.Count - len(e.First); more > 0 {
		fmt.Fprintf(&text, "\n  and %d more", more)
	}
	return text.String()
}

// Unwrap returns First.
func (e *InvalidRowsError) Unwrap() []error { return e.First }

// Files settles the rows of CSV and JSON files, plain or gzipped. The path
// "-" is standard input. The rows of one key are taken in order, and a row whose
// handler fails is retried before the next.
//
// It reads everything once to check it before it writes anything. Beside an
// error, the summary counts what was settled until then.
func Files(ctx context.Context, h *handler.Handler, paths []string, options Options) (Summary, error) {
	r := replay{engine: (*engine.Engine)(h), summary: Summary{Verdicts: map[handler.Verdict]int{}}}
	defer r.close()
	err := r.run(ctx, paths, options)
	return r.summary, err
}

type replay struct {
	engine  *engine.Engine
	reader  *wire.Reader
	inputs  []*input
	summary Summary
}

func (r *replay) run(ctx context.Context, paths []string, options Options) (err error) {
	if r.reader, err = wire.NewRowReader(options.Fields, r.engine.Needs()); err != nil {
		return err
	}
	for _, path := range paths {
		in, err := openInput(ctx, path)
		if err != nil {
			return err
		}
		r.inputs = append(r.inputs, in)
		if in.note != "" {
			r.summary.Notes = append(r.summary.Notes, in.name+": "+in.note)
		}
	}

	invalid, err := r.check(ctx, options.Fields)
	if err != nil {
		return err
	}
	if invalid != nil && !options.KeepGoing {
		return invalid
	}
	r.summary.Invalid = invalid

	feed, err := r.engine.NewFeed(ctx, func(o engine.Outcome) {
		r.summary.Read++
		r.summary.Verdicts[handler.Verdict(o.Verdict)]++
	})
	if err != nil {
		return err
	}
	err = r.each(ctx, feed.Add)
	if closeErr := feed.Close(); closeErr != nil {
		return closeErr
	}
	return err
}

func (r *replay) check(ctx context.Context, fields bus.Fields) (*InvalidRowsError, error) {
	const mostListed = 20
	var invalid InvalidRowsError
	var anyValid, anySource, anySeq bool
	err := r.each(ctx, func(a *engine.Arrival) error {
		if err := r.engine.Check(a); err == nil {
			anyValid, anySource, anySeq = true, anySource || a.Source != "", anySeq || a.Seq.Valid
		} else if invalid.Count++; invalid.Count <= mostListed {
			invalid.First = append(invalid.First, fmt.Errorf("%s: %w", a.Place(), err))
		}
		return nil
	})

	// These stamps are optional, so a misspelt name would go unnoticed.
	if anyValid && !anySource && fields.Source != "" {
		r.summary.Notes = append(r.summary.Notes, fmt.Sprintf("no row has a source in field %q", fields.Source))
	}
	if anyValid && !anySeq && fields.Seq != "" {
		r.summary.Notes = append(r.summary.Notes, fmt.Sprintf("no row has a sequence number in field %q", fields.Seq))
	}
	if invalid.Count == 0 {
		return nil, err
	}
	return &invalid, err
}

// row is a JSON object, or the text that failed to become one.
type row struct {
	line int
	text []byte
	err  error
}

// each reads every input from its start.
func (r *replay) each(ctx context.Context, use func(*engine.Arrival) error) error {
	for _, in := range r.inputs {
		var useErr error
		err := in.rows(r.reader, func(row row) bool {
			a := engine.Arrival{Raw: bus.Envelope{Body: row.text}, Err: row.err, File: in.name, Line: row.line, Spec: r.reader.Spec()}
			if a.Err == nil {
				a.Parsed, a.Err = r.reader.Message(bus.Message{Data: row.text})
			}
			if useErr = context.Cause(ctx); useErr == nil {
				useErr = use(&a)
			}
			return useErr == nil
		})
		if err != nil {
			return fmt.Errorf("%s: %w", in.name, err)
		}
		if useErr != nil {
			return useErr
		}
	}
	return nil
}

func (r *replay) close() {
	for _, in := range r.inputs {
		in.close()
	}
}

var errRowTooLong = errors.New("a row is longer than 64 MiB, too long even to keep in a case; data has a limit of 8 MiB")
