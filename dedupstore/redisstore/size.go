package redisstore

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// Size asks Redis, which estimates a large key from a sample of its elements.
func (d *driver) Size(ctx context.Context, namespace string, tables []*storage.Table) (total int64, err error) {
	const samples = 1000
	space := d.keyspace(namespace)
	err = d.do(func() error {
		pipeline := d.readPipeline()
		var usages []*redis.IntCmd
		for _, t := range tables {
			for _, key := range []string{space.rows(t), space.order(t), space.buckets(t)} {
				usages = append(usages, pipeline.MemoryUsage(ctx, key, samples))
			}
		}
		_, _ = pipeline.Exec(ctx) // each command has its own error
		for _, usage := range usages {
			if err := usage.Err(); err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			total += usage.Val()
		}
		return nil
	})
	return total, err
}
