package format

import "github.com/lastword/lastword/internal/storage"

// MigrationRef names the row that says how far a migration has got. It exists from when rows may have been converted
// until the migration ends.
var MigrationRef = storage.Ref{Table: metaTable, Key: "migration"}

// MigrationProgress is the row at MigrationRef. Each kind of migration numbers its own stages, from zero.
type MigrationProgress struct {
	Stage int
	Next  string // the key from which the stage goes on

	// Carried is whatever else the stage needs in order to go on.
	Carried []byte
}

// Encode returns the row's value.
func (p MigrationProgress) Encode() []byte {
	e := newEncoder(4 + len(p.Next))
	e.count(p.Stage)
	e.string(p.Next)
	e.bytes(p.Carried)
	return e.out
}

// DecodeMigrationProgress returns the zero MigrationProgress for a row that is absent.
func DecodeMigrationProgress(value []byte) (MigrationProgress, error) {
	if value == nil {
		return MigrationProgress{}, nil
	}
	d := newDecoder("the progress of a migration", value)
	p := MigrationProgress{Stage: int(d.uint()), Next: d.string(), Carried: d.bytes()}
	return p, d.finish()
}
