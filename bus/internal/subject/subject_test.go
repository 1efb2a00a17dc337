package subject

import (
	"strings"
	"testing"
)

func TestOverlaps(t *testing.T) {
	for pair, want := range map[string]bool{
		"a.b a.b": true, "a.b a.*": true, "a.b.c a.>": true, "a.* *.b": true, "a >": true, "a.*.c a.b.>": true,
		"a.b a.c": false, "a a.>": false, "a.b.c a.*": false, "a.b a": false, "a.> b.>": false,
	} {
		a, b, _ := strings.Cut(pair, " ")
		if Overlaps(a, []string{"other", b}) != want || Overlaps(b, []string{a}) != want {
			t.Errorf("%s: want %v", pair, want)
		}
	}
}
