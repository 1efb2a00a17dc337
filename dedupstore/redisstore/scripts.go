package redisstore

import (
	_ "embed"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Lua functions that scripts share.
var (
	//go:embed clock.lua
	clockLibrary string
	//go:embed inventory.lua
	inventoryLibrary string
	//go:embed permissions.lua
	permissionsLibrary string
	//go:embed replicas.lua
	replicasLibrary string
)

// withLibraries puts functions at the top of a script, below the line that has its flags.
func withLibraries(script string, libraries ...string) string {
	flags, body, _ := strings.Cut(script, "\n")
	return flags + "\n" + strings.Join(libraries, "\n") + "\n" + body
}

func newScript(script string, libraries ...string) *redis.Script {
	return redis.NewScript(withLibraries(script, libraries...))
}

// newInventoryScript is for a script that opens the inventory. Its keys must start with inventoryKeys.
func newInventoryScript(script string) *redis.Script {
	return newScript(script, clockLibrary, permissionsLibrary, inventoryLibrary)
}

// inventoryKeys includes one that normally does not exist. While a slot migrates, Redis
// Cluster therefore refuses the script with TRYAGAIN, and keys that have moved are not taken for lost.
func (k keyspace) inventoryKeys(others ...string) []string {
	return append([]string{k.locks(), k.lost()}, others...)
}
