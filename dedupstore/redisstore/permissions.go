package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

var permissionsScript = redis.NewScript(withLibraries(`#!lua flags=no-writes
return refusalOf('eval evalsha multi exec time ' .. DATA_COMMANDS) or 0`, lua("permissions")))

// checkPermissions returns an error for which isRefusal is true if the user lacks any of
// the commands that the store cannot do without, or may not use the keyspace.
func checkPermissions(ctx context.Context, client redis.UniversalClient, space keyspace) error {
	return permissionsScript.Run(ctx, client, []string{space.locks()}).Err()
}
