package jsonvalue

import (
	"bytes"
	"encoding/json"
)

// Marshal leaves <, > and & as they are, and adds no newline.
func Marshal[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
