package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// isForACheckout is true of the commands that run the examples, tests and benchmarks. Those take
// minutes and have tests of their own, so here they need only name what exists.
func isForACheckout(s snippet) bool {
	return regexp.MustCompile(`^(go (-C \w+ run|\w+ \./)|scripts/)`).MatchString(s.text)
}

func TestCommandsForACheckoutNameWhatExists(t *testing.T) {
	t.Parallel()
	programOfScript := map[string]string{"scripts/faults": "internal/testing/faults", "scripts/test": "scripts"}
	goFlags := []string{"C", "run", "bench", "benchtime", "benchmem", "count", "v"}
	for _, s := range only("sh", snippets(t, pages(t)...)) {
		for line := range strings.Lines(s.text) {
			if !isForACheckout(s) {
				break
			}
			words := strings.Fields(strings.Split(line, "#")[0])
			if words[0] == "scripts/with-rabbitmq" { // the rest is the command that it runs
				words = words[1:]
			}
			dir := ""
			if dir = programOfScript[words[0]]; dir == "" {
				dir = words[2]
			}
			source := ""
			files, _ := filepath.Glob(inCheckout(dir, "*"))
			for _, file := range files {
				if strings.HasSuffix(file, ".go") || dir == "scripts" {
					source += read(t, file)
				}
			}
			wanted := []string{"\n"}
			for i, word := range words {
				if flag, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "="); word[0] == '-' && !slices.Contains(goFlags, flag) {
					wanted = append(wanted, `"`+flag+`"`)
				} else if word == "-bench" {
					names := strings.Split(words[i+1], "/")
					wanted = append(wanted, "func Benchmark"+names[0])
					for _, sub := range names[1:] {
						wanted = append(wanted, `"`+sub+`"`)
					}
				}
			}
			for _, want := range wanted {
				if !strings.Contains(source, want) {
					t.Errorf("%s: %s has no %q", s, dir, want)
				}
			}
		}
	}
}
