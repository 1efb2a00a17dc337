package format

import "github.com/lastword/lastword/internal/storage"

// NameRef names the row that has the present name of a handler that has been renamed.
// It is in shard 0, and outlasts a reset.
var NameRef = storage.Ref{Table: metaTable, Key: "name"}

// AliasCopyRef names the Directory's copy of the alias that a name has in place of an identity: see Identity.AliasOf.
func AliasCopyRef(name string) storage.Ref {
	return storage.Ref{Table: metaTable, Key: "alias " + name}
}

// EncodeName returns the value of the row at NameRef.
func EncodeName(name string) []byte {
	e := newEncoder(1 + len(name))
	e.string(name)
	return e.out
}

// DecodeName returns "" for a row that is absent or cannot be read.
func DecodeName(value []byte) (string, error) {
	if value == nil {
		return "", nil
	}
	d := newDecoder("the handler's name", value)
	name := d.string()
	if err := d.finish(); err != nil {
		return "", err
	}
	return name, nil
}

// StreamsRef names the row that lists the streams and topics which the handler has consumed. Any shard may have one.
var StreamsRef = storage.Ref{Table: metaTable, Key: "streams"}

// Streams is the row at StreamsRef.
type Streams struct {
	Names   []string // as in bus.Admission
	Program string   // the import path of the program that last subscribed
}

// Encode returns the row's value.
func (s *Streams) Encode() []byte {
	e := newEncoder(64)
	e.strings(s.Names)
	e.string(s.Program)
	return e.out
}

// DecodeStreams returns no streams for a row that is absent.
func DecodeStreams(value []byte) (Streams, error) {
	if value == nil {
		return Streams{}, nil
	}
	d := newDecoder("the list of streams", value)
	s := Streams{Names: d.strings(), Program: d.string()}
	return s, d.finish()
}
