package dedupstore_test

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/lastword/lastword/internal/storage"
	"github.com/lastword/lastword/internal/testing/testenv"
)

func sizeFollowsTheRows(a, b *session) {
	const rows, rowBytes = 5000, 416 // more rows than a store measures one by one
	size := func(s *session) int64 {
		bytes, err := s.Size(s.Context(), s.space, []*storage.Table{plain, ordered, expiring})
		testenv.Must(s, err)
		return bytes
	}
	b.space += "-other"
	b.write(put(plain, "key", strings.Repeat("x", 100)))
	a.equal("the size of an empty namespace", size(a), int64(0))

	var all []storage.Write
	for i := range rows {
		value := strings.Repeat(rand.Text(), 15)
		all = append(all, put(ordered, fmt.Sprintf("%026d", i), value))
	}
	a.write(all...)
	if got := size(a); got < rows*rowBytes*9/10 || got > rows*rowBytes*2 {
		a.Errorf("%d bytes of keys and values have a size of %d", rows*rowBytes, got)
	}
	if got := size(b); got < 100 || got > 2000 {
		a.Errorf("one row beside them has a size of %d", got)
	}
}
