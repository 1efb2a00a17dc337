package replay

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/handler/replay/internal/files"
	"github.com/lastword/lastword/internal/redact"
	"github.com/lastword/lastword/internal/rule"
	"github.com/lastword/lastword/internal/state"
	"github.com/lastword/lastword/internal/wire"
)

// fileSource reads files one after another. A row's position is its number among all their rows.
type fileSource struct {
	sourceInfo
	run   *run
	files []*files.File

	anyValid bool // a row has been read as a message
}

func openFiles(ctx context.Context, r *run, paths []string) (source, error) {
	reader, err := r.rowReader()
	if err != nil {
		return nil, err
	}
	s := &fileSource{sourceInfo: sourceInfo{reader: reader}, run: r}
	hash := sha256.New()
	for _, path := range paths {
		if err := s.add(ctx, path, r.Options, hash); err != nil {
			s.close()
			return nil, err
		}
	}
	if r.Encoding != nil { // in which the same bytes are other rows
		hash.Write(fmt.Append(nil, r.Encoding))
	}
	s.identity = rule.Digest(hash.Sum(nil))
	if err := s.chooseHandlersMap(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// add opens a file, and writes its content to the hash that identifies the input.
func (s *fileSource) add(ctx context.Context, path string, options Options, hash io.Writer) error {
	file, err := files.Open(ctx, path, options.Encoding)
	if err != nil {
		return err
	}
	s.files = append(s.files, file)
	if file.IsCSV() {
		if file.WantsOther, err = s.isForRegroupedHandler(ctx); err != nil {
			return err
		}
	}
	if absolute, err := filepath.Abs(path); err == nil && !file.IsPipe {
		path = absolute
	}
	s.names = append(s.names, path)

	content := file.Bytes()
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	_, err = fmt.Fprintf(hash, "\n%d\n", content.Size())
	return err
}

// isForRegroupedHandler does not create the handler's state, since the input has yet to be checked.
func (s *fileSource) isForRegroupedHandler(ctx context.Context) (bool, error) {
	if s.run.engine == nil {
		return false, nil
	}
	config := s.run.engine.Config()
	ns, err := state.Find(ctx, config.Driver, config.Name)
	if errors.Is(err, state.ErrNoHandler) {
		return false, nil
	}
	return err == nil && ns.Schema.Regrouped, err
}

func (s *fileSource) each(ctx context.Context, after uint64, use func(*item) error) error {
	var position uint64
	for _, file := range s.files {
		var useErr error
		err := file.Rows(s.reader, func(row files.Row) bool {
			position++
			useErr = context.Cause(ctx)
			if useErr == nil && position > after {
				useErr = s.read(file, row, position, use)
			}
			return useErr == nil
		})
		if err != nil {
			return fmt.Errorf("%s: %w", file.Name, err)
		}
		if useErr != nil {
			return useErr
		}
	}
	return nil
}

func (s *fileSource) read(file *files.File, row files.Row, position uint64, use func(*item) error) error {
	shared := item{place: Place{File: file.Name, Line: row.Line}, position: position}
	shared.Raw = bus.Envelope{Body: row.Text}
	if s.reader.Spec().Map != wire.HandlerMap { // otherwise a retry reads it as the handler then does
		shared.Spec = s.reader.Spec()
	}

	var usual [1]wire.Result
	results := usual[:0]
	if row.Err != nil {
		results = append(results, wire.Result{Err: row.Err})
	} else {
		results = s.appendResults(results, row.Text)
	}
	if row.Other != nil {
		addOtherReadings(results, s.appendResults(nil, row.Other))
	}
	for i := range results {
		result := &results[i]
		// A mapping that lacks a stamp is meant for CloudEvents, and is a mistake if the rows are none.
		if _, isOfMapping := errors.AsType[*wire.FieldError](result.Err); isOfMapping && !s.anyValid {
			return result.Err
		}
		s.anyValid = s.anyValid || (result.Err == nil && !result.Skipped)
		if result.Err == nil && !result.Skipped && file.IsCSV() && !s.reader.LineForm() {
			result.Err = checkCSVKey(result.Key)
		}
	}
	if row.AnyCase && s.passesOnColumns() {
		shared.Raw.Header = map[string][]string{wire.HeaderAnyCase: {"true"}}
	}
	return s.run.useResults(&shared, results, use)
}

func (s *fileSource) appendResults(results []wire.Result, row []byte) []wire.Result {
	if s.run.snapshot != nil {
		return s.run.snapshot.read(results, s.reader, bus.Envelope{Body: row})
	}
	return s.reader.Read(results, bus.Envelope{Body: row})
}

// addOtherReadings is given the results of one row, with and without its empty cells.
func addOtherReadings(results, others []wire.Result) {
	for i := range min(len(results), len(others)) {
		result, other := &results[i], &others[i]
		if other.Err == nil && !other.Skipped && other.Key == result.Key {
			result.Other = &wire.OtherReading{ID: other.ID, Content: other.Content}
		}
	}
}

// passesOnColumns reports whether a row's columns may become fields that a handler merges one by one.
// The names in what a Map returns, or in a cell that holds the data, are JSON's.
func (s *fileSource) passesOnColumns() bool {
	mayMergeFields := s.run.engine == nil || s.run.engine.Config().Policy.Granularity.PerField
	return mayMergeFields && !s.reader.HasMapper() && s.reader.Spec().Fields.Data == ""
}

func (s *fileSource) close() {
	for _, file := range s.files {
		file.Close()
	}
}

// These match a key, or one part of a joined key, in which commas and backslashes are escaped.
var (
	roundedNumber = regexp.MustCompile(`(^|,)-?\d((\.|\\?,)\d+)?E\+\d\d($|,)`)
	wordForNull   = regexp.MustCompile(`(^|,)(NULL|\\?\\N|#N/A)($|,)`)
)

// checkCSVKey refuses a key that the program which saved the file has put in the place of many different ones.
func checkCSVKey(key string) error {
	switch {
	case !strings.ContainsAny(key, "EN"): // most keys do not, which spares them the patterns
	case roundedNumber.MatchString(key):
		return redact.Errorf(
			"key: %s is a number that a spreadsheet has rounded; format the column as text, and save it again",
			redact.Value(redact.Quote(key)))
	case wordForNull.MatchString(key):
		return redact.Errorf("key: %s is how an export says that there is no value", redact.Value(redact.Quote(key)))
	}
	return nil
}
