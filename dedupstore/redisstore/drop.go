package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// dropScript takes the locks, the notes, the journal, and then three keys for each table. It
// keeps the last token, and may run when Redis is full, since it frees memory.
var dropScript = redis.NewScript(`#!lua flags=allow-oom
local token = redis.call('HGET', KEYS[1], '')
for i = 6, #KEYS, 3 do
  for _, bucket in ipairs(redis.call('ZRANGE', KEYS[i], 0, -1)) do
    redis.call('UNLINK', KEYS[i] .. ':' .. bucket)
  end
end
redis.call('UNLINK', unpack(KEYS))
if token then redis.call('HSET', KEYS[1], '', token) end
return 0`)

func (d *driver) Drop(ctx context.Context, namespace string, tables []*storage.Table) error {
	space := d.keyspace(namespace)
	keys := []string{space.locks(), space.notes(), space.journal()}
	for _, t := range tables {
		keys = append(keys, space.rows(t), space.order(t), space.buckets(t))
	}
	return d.do(func() error { return dropScript.Run(ctx, d.client, keys).Err() })
}
