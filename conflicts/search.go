package conflicts

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lastword/lastword/bus"
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/query"
	"github.com/lastword/lastword/internal/state"
)

// SearchResult is what a person's text turns out to mean.
type SearchResult struct {
	// Text is that text, less any spaces and quotes around it that are no part of what was found.
	Text string

	// Whole is set if Text is a whole key or transaction ID, for [Filter.Search] and [Queue.Explain].
	Whole bool

	// Keys has the first 20 longer keys that start with Text and have a record or a case, in byte order.
	// [Filter.KeyPrefix] selects their cases.
	Keys     []HandlerKey
	MoreKeys bool
}

// HandlerKey is a key that a handler knows.
type HandlerKey struct{ Handler, Key string }

// Search works out what was meant by text that a person has typed or pasted, among all handlers or only a named one.
// It tries the text as it is, and then without spaces and quotes around it: first as a whole key or
// transaction ID, and then as the start of a key.
func (q *Queue) Search(ctx context.Context, handler, text string) (SearchResult, error) {
	if text == "" {
		return SearchResult{}, refuse("a transaction ID, a key or the start of a key is needed")
	}
	namespaces, err := q.namespaces(ctx, handler)
	if err != nil {
		return SearchResult{}, err
	}
	readings := readingsOf(text)
	for _, reading := range readings {
		for _, ns := range namespaces {
			isKnown, err := knows(ctx, ns, reading)
			if err != nil {
				return SearchResult{}, err
			}
			if isKnown {
				result, err := longerKeys(ctx, namespaces, reading)
				result.Whole = true
				return result, err
			}
		}
	}
	var result SearchResult
	for i := 0; i < len(readings) && len(result.Keys) == 0 && err == nil; i++ {
		result, err = longerKeys(ctx, namespaces, readings[i])
	}
	return result, err
}

// readingsOf returns text, and then what is left as each layer that copying may have added is taken off.
func readingsOf(text string) []string {
	const maxLayers = 3
	readings := []string{text}
	add := func(reading string) {
		if reading != "" && !slices.Contains(readings, reading) {
			readings = append(readings, reading)
		}
	}
	for range maxLayers {
		text = strings.TrimFunc(text, isPadding)
		add(text)
		if bare := strings.TrimRight(text, ",;"); isQuote(lastRune(bare)) { // as a line of JSON ends
			text = bare
		}
		var decoded string
		isJSON := strings.HasPrefix(text, `"`) && json.Unmarshal([]byte(text), &decoded) == nil
		text = withoutQuotes(text)
		add(text)
		if isJSON {
			add(decoded)
		}
	}
	return readings
}

func isPadding(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func isQuote(r rune) bool { return r == '`' || unicode.Is(unicode.Quotation_Mark, r) }

func lastRune(text string) rune {
	r, _ := utf8.DecodeLastRuneInString(text)
	return r
}

// withoutQuotes takes a quote off either end. They need not be a pair, since a selection can miss one.
func withoutQuotes(text string) string {
	if first, size := utf8.DecodeRuneInString(text); isQuote(first) {
		text = text[size:]
	}
	if last, size := utf8.DecodeLastRuneInString(text); isQuote(last) {
		text = text[:len(text)-size]
	}
	return text
}

// knows reports whether a handler has a row for text as an ID or a key, or a case or a waiting message with it.
func knows(ctx context.Context, ns *state.Namespace, text string) (bool, error) {
	if len(text) > bus.MaxStampBytes {
		return false, nil
	}
	mark, err := ns.Mark(ctx, text)
	if err != nil || messageStateOf(mark) != nil {
		return err == nil, err
	}
	record, err := ns.Rows.Get(ctx, format.RecordRef(text))
	if err != nil || record.Value != nil {
		return err == nil, err
	}
	var ranges []query.Range
	for _, caseState := range format.States {
		ranges = append(ranges, query.Range{Index: format.Mentioning(text), State: caseState})
	}
	counts, err := query.New(ns).Count(ctx, ranges, 1)
	if err != nil || slices.Max(counts) > 0 {
		return err == nil, err
	}
	waiting, err := storedWith(ctx, ns, text, true)
	return len(waiting) > 0, err
}

func longerKeys(ctx context.Context, namespaces []*state.Namespace, prefix string) (SearchResult, error) {
	const maxKeys = 20
	result := SearchResult{Text: prefix}
	if len(prefix) >= bus.MaxStampBytes {
		return result, nil
	}
	for _, ns := range namespaces {
		keys, err := query.New(ns).Keys(ctx, prefix, maxKeys+2) // one may be the prefix, and one shows that there are more
		if err != nil {
			return SearchResult{}, err
		}
		for _, key := range keys {
			if key != prefix {
				result.Keys = append(result.Keys, HandlerKey{ns.Name, key})
			}
		}
	}
	slices.SortStableFunc(result.Keys, func(a, b HandlerKey) int { return cmp.Compare(a.Key, b.Key) })
	result.Keys = slices.Compact(result.Keys) // an undeliverable message's case is in the shard that emitted it
	result.MoreKeys = len(result.Keys) > maxKeys
	result.Keys = result.Keys[:min(len(result.Keys), maxKeys)]
	return result, nil
}
