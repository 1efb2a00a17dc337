package backup

import (
	"github.com/lastword/lastword/internal/format"
	"github.com/lastword/lastword/internal/storage"
)

// DroppingCredentials returns a visitor that shows next the same rows without the credentials
// that format 1 stored in some headers, to keep those out of backups and restored stores.
func DroppingCredentials(next Visitor) Visitor { return credentialFilter{next} }

type credentialFilter struct{ Visitor }

func (f credentialFilter) Row(w storage.Write) error {
	w.Value = format.WithoutCredentials(w.Row)
	return f.Visitor.Row(w)
}
