package spill

import "os"

type tempFile struct {
	*os.File
	isRemoved bool
}

// newTempFile prefers /var/tmp to /tmp, which many systems keep in memory.
func newTempFile() (*tempFile, error) {
	const pattern = "lastword-replay-"
	dir := ""
	if os.TempDir() == "/tmp" && os.Getenv("TMPDIR") == "" {
		dir = "/var/tmp"
	}
	file, err := os.CreateTemp(dir, pattern)
	if err != nil && dir != "" {
		file, err = os.CreateTemp("", pattern)
	}
	if err != nil {
		return nil, err
	}
	// Most systems can remove an open file, and then a killed process leaves nothing behind.
	return &tempFile{File: file, isRemoved: os.Remove(file.Name()) == nil}, nil
}

// discard ignores errors, since nothing in the file is needed.
func (f *tempFile) discard() {
	_ = f.Close()
	if !f.isRemoved {
		_ = os.Remove(f.Name())
	}
}
