package main

import (
	"path/filepath"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// Earlier commits that today's code is compared with. Their benchmarks take a trial, and
// report on it, in the same JSON, so this harness can run them as consumers.
const (
	releasedCommit = testenv.Released

	// unsplitCommit keeps each table in one Redis key, and has no shards.
	unsplitCommit = "9ede3c9e5a763f30c31ed5112b7f51bdd035aa78"
)

// buildEarlier returns the path of a commit's benchmark program.
func (h *harness) buildEarlier(commit string) string {
	if program, isBuilt := h.earlierPrograms[commit]; isBuilt {
		return program
	}
	program := filepath.Join(h.t.TempDir(), "program")
	cmd := testenv.Go(h.t, "-C", filepath.Join(testenv.SourceAt(h.t, commit), "bench"), "build", "-o", program, ".")
	if out, err := cmd.CombinedOutput(); err != nil {
		h.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	h.earlierPrograms[commit] = program
	return program
}
