package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// WaitForReplicas has no handler run, and no message acknowledged, until that many
// replicas of the primary hold what has been written. A failover to one of them then
// loses nothing. While fewer are connected, consumption pauses.
func WaitForReplicas(count int) Option { return func(d *driver) { d.replicas = max(count, 0) } }

// WaitForAppendOnlyFile likewise waits until the primary has synced its append-only file,
// and the replicas of [WaitForReplicas] theirs. It needs Redis 7.2 or Valkey. Under
// "appendfsync everysec" each wait is up to a second, and a message has two.
func WaitForAppendOnlyFile() Option { return func(d *driver) { d.waitsForFile = true } }

// barrierScript writes, if this server has the batch. WAIT covers only its own connection's
// writes, and the batch may have come on another, or to a primary that has since been replaced.
const barrierScript = `#!lua
local receipt = redis.call('GET', KEYS[1])
if not receipt or struct.unpack('>d', receipt) < tonumber(ARGV[1]) then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`

// longestWait is within go-redis's default read timeout. After it the batch is sent again.
const longestWait = 2500 * time.Millisecond

// confirm waits until a batch, and so all that it has read, is as durable as was asked for.
func (d *driver) confirm(ctx context.Context, space keyspace, b *storage.Batch) error {
	if d.replicas == 0 && !d.waitsForFile {
		return nil
	}
	node, err := d.primary(ctx, space)
	if err != nil {
		return err
	}
	pipeline := node.Pipeline()
	barrier := pipeline.Eval(ctx, barrierScript, []string{space.receipt(b.Session)}, b.Number, storage.SessionLife.Milliseconds())
	var wait *redis.Cmd
	if d.waitsForFile {
		wait = pipeline.Do(ctx, "WAITAOF", 1, d.replicas, longestWait.Milliseconds())
	} else {
		wait = pipeline.Do(ctx, "WAIT", d.replicas, longestWait.Milliseconds())
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return err
	}

	replicas, _ := wait.Int64()
	if d.waitsForFile {
		counts, _ := wait.Slice()
		if replicas = element[int64](counts, 1); element[int64](counts, 0) == 0 {
			return fmt.Errorf("the append-only file has not been synced within %s", longestWait)
		}
	}
	switch written, _ := barrier.Bool(); {
	case !written:
		return errors.New("the primary has been replaced by one that lacks the last write")
	case replicas < int64(d.replicas):
		return fmt.Errorf("%d of the %d replicas that are waited for have confirmed the last write", replicas, d.replicas)
	}
	return nil
}

// checkWaiting refuses a server on which waiting could never succeed.
func (d *driver) checkWaiting(ctx context.Context, node redis.UniversalClient) (err error) {
	const shortestWait = 1 // millisecond
	if d.waitsForFile {
		err = node.Do(ctx, "WAITAOF", 1, 0, shortestWait).Err()
	} else if d.replicas > 0 {
		err = node.Do(ctx, "WAIT", 0, shortestWait).Err()
	}
	for _, refusal := range []string{"unknown command", "NOPERM", "WAITAOF cannot be used when numlocal"} {
		if redis.HasErrorPrefix(err, refusal) {
			return fmt.Errorf("%w: it cannot be waited for; the append-only file needs appendonly yes, and Redis 7.2 or Valkey: %w", storage.ErrUnsafe, err)
		}
	}
	return err
}

// primary returns a client whose commands all go to the primary that has a keyspace.
func (d *driver) primary(ctx context.Context, space keyspace) (redis.UniversalClient, error) {
	switch client := d.client.(type) {
	case *redis.ClusterClient:
		return client.MasterForKey(ctx, space.locks())
	case *redis.Ring:
		return client.GetShardClientForKey(space.locks())
	}
	return d.client, nil
}
