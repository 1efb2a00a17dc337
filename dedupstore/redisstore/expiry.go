package redisstore

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// A bucket numbers a SweepGrain of time. Each has a list of the keys written
// with a Since in it, which costs far less than a TTL or a sorted set member
// for each row. A row of an expiring table starts with its bucket, so that a
// sweep can tell whether it has been written again.
type bucket uint32

const never bucket = 0

const prefixLen = 4

func bucketOf(since int64) bucket {
	if since == 0 {
		return never
	}
	return bucket(max(since/int64(storage.SweepGrain/time.Second), 1))
}

// lastSecond is the latest Since that a bucket has.
func (b bucket) lastSecond() int64 {
	if b == never {
		return 0
	}
	return (int64(b)+1)*int64(storage.SweepGrain/time.Second) - 1
}

func (b bucket) appendPrefix(out []byte) []byte {
	return binary.BigEndian.AppendUint32(out, uint32(b))
}

var sweepScript = newScript(lua("sweep"))

// Sweep also converts the tables of format 1, a little at each call, and asks for more calls until that is done.
func (d *driver) Sweep(
	ctx context.Context, namespace string, t *storage.Table, before time.Time, limit int,
) (more bool, err error) {
	err = d.do(func() error {
		dueBefore := uint32(bucketOf(before.Unix()))
		more, err = d.run(ctx, sweepScript, d.keyspace(namespace), t.Name, t.Ordered, dueBefore, limit).Bool()
		return err
	})
	return more, err
}
