package jsonvalue

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
)

// AppendCanonical appends bytes that are equal for two values exactly when
// the values are. Stored fingerprints are digests of them, so they can only
// change with a new fingerprint algorithm.
func (v Value) AppendCanonical(out []byte) []byte {
	switch v.Kind() {
	case Object:
		return v.appendObject(out)
	case Array:
		out = append(out, '[')
		for i := v.index + 1; i < v.node().after; i = v.doc.nodes[i].after {
			if v.doc.nodes[i].omitted {
				out = append(out, '_') // later elements keep their positions
			} else {
				out = Value{v.doc, i}.AppendCanonical(out)
			}
		}
		return append(out, ']')
	case String:
		text := v.characters()
		return append(binary.AppendUvarint(append(out, '"'), uint64(len(text))), text...)
	case Number:
		return append(appendNumber(append(out, '#'), v.Raw()), ';')
	default:
		return append(out, v.Raw()[0])
	}
}

func (v Value) appendObject(out []byte) []byte {
	d := v.doc
	first := len(d.members)
	for i := v.index + 1; i < v.node().after; i = d.nodes[i+1].after {
		if !d.nodes[i+1].omitted {
			d.members = append(d.members, i)
		}
	}
	names := d.members[first:]
	slices.SortStableFunc(names, func(a, b int32) int {
		return bytes.Compare(Value{d, a}.characters(), Value{d, b}.characters())
	})
	out = append(out, '{')
	for _, name := range names {
		out = Value{d, name}.AppendCanonical(out)
		out = Value{d, name + 1}.AppendCanonical(out)
	}
	d.members = d.members[:first]
	return append(out, '}')
}

// appendNumber writes significant digits and a power of ten.
func appendNumber(out, literal []byte) []byte {
	mantissa, exponent := literal, int64(0)
	if i := bytes.IndexAny(literal, "eE"); i >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(string(literal[i+1:]), 10, 62); err != nil {
			return append(append(out, '~'), literal...) // beyond any use, so only equal to itself
		}
		mantissa = literal[:i]
	}

	start, fraction := len(out), false
	for _, c := range mantissa {
		switch {
		case c == '.':
			fraction = true
			continue
		case c == '-':
			continue
		case c != '0' || len(out) > start:
			out = append(out, c)
		}
		if fraction {
			exponent--
		}
	}
	if len(out) == start {
		return out // zero, of either sign
	}
	for out[len(out)-1] == '0' {
		out = out[:len(out)-1]
		exponent++
	}
	if mantissa[0] == '-' {
		out = append(out, '-')
	}
	return strconv.AppendInt(append(out, 'e'), exponent, 10)
}
