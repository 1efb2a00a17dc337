package redisstore

import (
	"context"
	"embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed *.lua
var luaFiles embed.FS

// lua returns the named files, one after another.
func lua(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		file, err := luaFiles.ReadFile(name + ".lua")
		if err != nil {
			panic(err) // they are part of the program
		}
		text.Write(file)
		text.WriteByte('\n')
	}
	return text.String()
}

// The libraries are Lua that scripts share, in the order in which to read them. Each may use those before it.
// The early ones are all that fastpath.lua needs. Lua allows a script 200 local names outside its functions and
// blocks, and the script of a batch has about 190, so declare a constant in the function that needs it.
var (
	earlyLibraries = lua("base", "layout")
	lateLibraries  = lua("permissions", "pages", "rows", "groups", "places", "split", "index", "expiry", "write",
		"inventory", "tables", "drop", "convert", "intents", "journal", "locks", "delegation")
)

// inBlock keeps the local names of some Lua to itself.
func inBlock(source string) string { return "do\n" + source + "end\n" }

// withLibraries puts libraries at the top of a script, below the line that has its flags.
func withLibraries(script string, libraries ...string) string {
	flags, body, _ := strings.Cut(script, "\n")
	return flags + "\n" + strings.Join(libraries, "") + body
}

// script can use the libraries.
type script struct{ *redis.Script }

func newScript(source string) script {
	return script{redis.NewScript(withLibraries(source, earlyLibraries, lateLibraries))}
}

// run runs a script on a keyspace.
func (d *driver) run(ctx context.Context, s script, space keyspace, args ...any) *redis.Cmd {
	return s.Run(ctx, d.client, space.scriptKeys(), append(args, d.pageSize)...)
}

// scriptKeys returns the keys of base.lua, followed by others. A script finds tables' pages for itself, in
// the same slot. One of these keys, lost, normally does not exist. While the slot migrates, Redis Cluster
// therefore refuses the script with TRYAGAIN, and keys that have moved are not taken for lost.
func (k keyspace) scriptKeys(others ...string) []string {
	return append([]string{k.locks(), k.lost(), k.delegated(), k.intents()}, others...)
}
