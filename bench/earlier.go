package main

import (
	"os/exec"
	"path/filepath"

	"github.com/lastword/lastword/internal/testing/testenv"
)

// Earlier commits that today's code is compared with. Their benchmarks take a trial, and
// report on it, in the same JSON, so this harness can run them as consumers.
const (
	releasedCommit = "450b8cdc029af15e98cfe24f934661fd852581af"

	// unsplitCommit keeps each table in one Redis key, and has no shards.
	unsplitCommit = "9ede3c9e5a763f30c31ed5112b7f51bdd035aa78"
)

// hasCommit is false in a shallow clone, or outside git.
func hasCommit(commit string) bool {
	return exec.Command("git", "-C", testenv.Root(), "cat-file", "-e", commit+"^{commit}").Run() == nil
}

// buildEarlier returns the path of a commit's benchmark program.
func (h *harness) buildEarlier(commit string) string {
	if program, isBuilt := h.earlierPrograms[commit]; isBuilt {
		return program
	}
	dir := h.t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	program := filepath.Join(dir, "program")
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", testenv.Root(), "archive", "--output", archive, commit),
		exec.Command("tar", "-x", "-f", archive, "-C", dir),
		testenv.Go(h.t, "-C", filepath.Join(dir, "bench"), "build", "-o", program, "."),
	} {
		if out, err := cmd.CombinedOutput(); err != nil {
			h.t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	h.earlierPrograms[commit] = program
	return program
}
