package wire

import "github.com/lastword/lastword/internal/jsonvalue"

// Outline returns a JSON object with the names of its fields at every depth, and none of their values.
// That is all that LostFields needs of it. It returns nil for any other data.
func Outline(data []byte) []byte {
	doc, err := jsonvalue.Parse(data)
	if err != nil {
		return nil
	}
	defer doc.Release()
	if doc.Root().Kind() != jsonvalue.Object {
		return nil
	}
	return appendOutline(nil, doc.Root())
}

func appendOutline(out []byte, value jsonvalue.Value) []byte {
	if value.Kind() != jsonvalue.Object {
		return append(out, '0')
	}
	out = append(out, '{')
	separator := ""
	for name, member := range value.Members() {
		out = append(append(out, separator...), name.Raw()...)
		out = appendOutline(append(out, ':'), member)
		separator = ","
	}
	return append(out, '}')
}
