package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

func (d *driver) Get(ctx context.Context, namespace string, refs []storage.Ref) ([][]byte, error) {
	values := make([][]byte, len(refs))
	commands, order := readCommandsFor(d.keyspace(namespace), refs)
	return values, d.do(func() error {
		for _, c := range commands {
			found, err := d.client.Do(ctx, append([]any{"HMGET", c.key}, c.args...)...).Slice()
			if err != nil {
				return err
			}
			for i := range found {
				values[order[i]] = rowValue(refs[order[i]].Table, element[string](found, i))
			}
			order = order[len(found):]
		}
		return nil
	})
}

// scanScript reads keys and values at one moment.
var scanScript = redis.NewScript(`#!lua flags=no-writes
local found = {}
for i, key in ipairs(redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])) do
  found[i * 2 - 1], found[i * 2] = key, redis.call('HGET', KEYS[2], key)
end
return found`)

func (d *driver) Scan(ctx context.Context, namespace string, span storage.Span) (rows []storage.Row, err error) {
	space, to := d.keyspace(namespace), "+"
	if span.To != "" {
		to = "(" + span.To
	}
	err = d.do(func() error {
		keys := []string{space.order(span.Table), space.rows(span.Table)}
		found, err := scanScript.Run(ctx, d.client, keys, "["+span.From, to, span.Limit).StringSlice()
		for ; len(found) >= 2; found = found[2:] {
			rows = append(rows, storage.Row{Ref: storage.Ref{Table: span.Table, Key: found[0]}, Value: rowValue(span.Table, found[1])})
		}
		return err
	})
	return rows, err
}

// expiredScript runs on the server to use the clock that set the leases. There
// are only as many locks as messages in flight.
var expiredScript = redis.NewScript(`#!lua flags=no-writes
local clock, locks, found = redis.call('TIME'), redis.call('HGETALL', KEYS[1]), {}
local now, limit = clock[1] * 1000000 + clock[2], tonumber(ARGV[1])
for i = 1, #locks, 2 do
  if #found < limit and locks[i] ~= '' and struct.unpack('>d', locks[i + 1], 9) <= now then
    found[#found + 1] = locks[i]
  end
end
return found`)

func (d *driver) Expired(ctx context.Context, namespace string, limit int) (names []string, err error) {
	err = d.do(func() error {
		names, err = expiredScript.Run(ctx, d.client, []string{d.keyspace(namespace).locks()}, limit).StringSlice()
		return err
	})
	return names, err
}
