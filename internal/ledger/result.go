package ledger

import "github.com/lastword/lastword/internal/storage"

// A result has a row of its own, since few duplicates ask for one.
func (s *Slate) resultRef() storage.Ref {
	return storage.Ref{Table: resultsTable, Key: s.entry.markKey()}
}

// Result returns what was stored with the entry's mark, if anything.
func (s *Slate) Result() ([]byte, error) {
	if !s.mark.hasResult {
		return nil, nil
	}
	value := s.sheet.get(s.resultRef())
	if value == nil { // it is being swept
		return nil, s.sheet.err
	}
	return decodeData(value)
}
