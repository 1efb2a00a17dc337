package redisstore

import (
	_ "embed"
	"strings"
)

// Lua functions that scripts share.
var (
	//go:embed replicas.lua
	replicasLibrary string
)

// withLibraries puts functions at the top of a script, below the line that has its flags.
func withLibraries(script string, libraries ...string) string {
	flags, body, _ := strings.Cut(script, "\n")
	return flags + "\n" + strings.Join(libraries, "\n") + "\n" + body
}
