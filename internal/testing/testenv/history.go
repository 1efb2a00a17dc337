package testenv

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Released is the commit of the last release. scripts/api has it too.
const Released = "450b8cdc029af15e98cfe24f934661fd852581af"

// HasCommit is false for an earlier commit in a shallow clone, or outside git.
func HasCommit(commit string) bool {
	return exec.Command("git", "-C", Root(), "cat-file", "-e", commit+"^{commit}").Run() == nil
}

// SourceAt returns a directory that has the repository's files as they were at a commit.
func SourceAt(t testing.TB, commit string) string {
	t.Helper()
	Slow(t)
	if !HasCommit(commit) {
		missing(t, false, "commit "+commit+" (git fetch --unshallow gets it)")
	}
	dir := t.TempDir()
	archive := filepath.Join(t.TempDir(), "source.tar")
	for _, cmd := range []*exec.Cmd{
		exec.Command("git", "-C", Root(), "archive", "--output", archive, commit),
		exec.Command("tar", "-x", "-f", archive, "-C", dir),
	} {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	return dir
}
