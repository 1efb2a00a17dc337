package wire

import (
	"fmt"
	"strings"

	"github.com/lastword/lastword/internal/jsonvalue"
	"github.com/lastword/lastword/internal/redact"
)

// selector is a parsed name of bus.Fields: parts to join, each with its
// alternatives.
type selector struct {
	spec  string
	parts []alternatives
}

type alternatives []string

func (s selector) isSet() bool    { return len(s.parts) > 0 }
func (s selector) String() string { return "field " + Quote(s.spec) }

func parseSelector(spec string, mayJoin bool) (selector, error) {
	s := selector{spec: spec}
	if spec == "" {
		return s, nil
	}
	for _, part := range splitUnescaped(spec, ',') {
		paths := splitUnescaped(part, '|')
		for i, path := range paths {
			if paths[i] = unescapeName(strings.TrimSpace(path)); paths[i] == "" {
				return s, fmt.Errorf("%q has an empty name in it", spec)
			}
		}
		s.parts = append(s.parts, paths)
	}
	if len(s.parts) > 1 && !mayJoin {
		return s, fmt.Errorf(`%q joins several fields, which only the ID and the key may; write \, for a comma in a name`, spec)
	}
	return s, nil
}

func cutUnescaped(s string, separator byte) (before, after string, found bool) {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case separator:
			return s[:i], s[i+1:], true
		}
	}
	return s, "", false
}

func splitUnescaped(s string, separator byte) []string {
	before, after, found := cutUnescaped(s, separator)
	if !found {
		return []string{s}
	}
	return append([]string{before}, splitUnescaped(after, separator)...)
}

func unescapeName(s string) string {
	var name strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		name.WriteByte(s[i])
	}
	return name.String()
}

// first returns the first alternative that has a value, or failing that one
// that is the empty string. Null counts as absent.
func (a alternatives) first(body jsonvalue.Value) (found jsonvalue.Value, ok bool) {
	for _, path := range a {
		value, present := body.Find(path)
		if !present || value.Kind() == jsonvalue.Null {
			continue
		}
		if string(value.Raw()) != `""` {
			return value, true
		}
		found, ok = value, true
	}
	return found, ok
}

// omit leaves the alternative in use out of the content, and any that is blank,
// since "no sequence number" must not differ from another in content.
func (a alternatives) omit(body jsonvalue.Value) {
	if value, ok := a.first(body); ok {
		value.Omit()
	}
	for _, path := range a {
		if value, ok := body.Find(path); ok && (value.Kind() == jsonvalue.Null || string(value.Raw()) == `""`) {
			value.Omit()
		}
	}
}

// partEscaper keeps ("a,b", "c") apart from ("a", "b,c").
var partEscaper = strings.NewReplacer(`\`, `\\`, `,`, `\,`)

// read returns the stamp that s selects, or "" if the body has none of it.
func (s selector) read(body jsonvalue.Value, omit bool) (string, error) {
	var buffer [4]string
	texts, blank := buffer[:0], true
	var absent alternatives
	for _, part := range s.parts {
		if omit {
			part.omit(body)
		}
		value, ok := part.first(body)
		if !ok {
			absent = part
			continue
		}
		if kind := value.Kind(); kind == jsonvalue.Object || kind == jsonvalue.Array {
			return "", redact.Errorf("field %s holds %s, not text or a number", part, redact.Value(Quote(value.Text())))
		}
		text := value.Text()
		texts, blank = append(texts, text), blank && text == ""
	}
	switch {
	case blank:
		return "", nil
	case absent != nil:
		return "", fmt.Errorf("field %s, a part of %s, is missing", absent, Quote(s.spec))
	case len(texts) == 1:
		return texts[0], nil
	}
	for i := range texts {
		texts[i] = partEscaper.Replace(texts[i])
	}
	return strings.Join(texts, ","), nil
}

func (a alternatives) String() string { return Quote(strings.Join(a, "|")) }

// within returns the alternatives as seen from inside the payload that data selects.
func (a alternatives) within(data selector) alternatives {
	if !data.isSet() {
		return a
	}
	var inner alternatives
	for _, path := range a {
		for _, parent := range data.parts[0] {
			if rest, ok := strings.CutPrefix(path, parent+"."); ok {
				inner = append(inner, rest)
			}
		}
	}
	return inner
}
