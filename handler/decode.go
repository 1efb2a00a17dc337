package handler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/redact"
)

// Decoder decodes data into the value that into points to. It must be safe for
// concurrent use, and not modify data. An error makes the message invalid, and
// is logged as a handler's is, so it should not quote the data.
type Decoder func(data []byte, into any) error

func decodeJSON(data []byte, into any) error {
	// encoding/json takes null for "leave the value zero", which would blank a record.
	if trimmed := bytes.TrimSpace(data); len(trimmed) == 0 || string(trimmed) == "null" {
		return errors.New("is empty or null, and the message is not marked as a delete")
	}
	if err := json.Unmarshal(data, into); err != nil {
		return redact.As(err, describeJSONError(err))
	}
	return nil
}

// describeJSONError says what is wrong without any of the data. A field's own UnmarshalJSON
// or UnmarshalText may quote its input, so the text of an unknown error is never used.
func describeJSONError(err error) string {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		withoutValue := *mismatch
		withoutValue.Value, _, _ = strings.Cut(mismatch.Value, " ") // as in "number 42"
		return withoutValue.Error()
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("not JSON at byte %d", syntax.Offset)
	}
	if _, ok := errors.AsType[*time.ParseError](err); ok {
		return "a time is not in RFC 3339"
	}
	return "a value does not suit its field's type"
}

// jsonFields returns the names by which encoding/json knows the fields of a struct, or of
// a pointer to one. It returns nil for any other type.
func jsonFields(t reflect.Type, enclosing ...reflect.Type) (names []string) {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || slices.Contains(enclosing, t) {
		return nil
	}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		switch {
		case tag == "-":
		case field.Anonymous && name == "":
			names = append(names, jsonFields(field.Type, append(enclosing, t)...)...)
		case field.IsExported():
			names = append(names, cmp.Or(name, field.Name))
		}
	}
	return names
}
