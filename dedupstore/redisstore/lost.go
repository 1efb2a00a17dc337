package redisstore

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// inventory.lua says how a key is known to have vanished.

// vanishedPrefix starts a script's error, and is followed by the keys.
const vanishedPrefix = "VANISHED "

func vanishedError(reply error) error {
	_, keys, _ := strings.Cut(reply.Error(), vanishedPrefix)
	return fmt.Errorf("%w: Redis no longer has %s, which someone has deleted or the server has evicted", storage.ErrBehind, keys)
}

var checkInventoryScript = newInventoryScript(`#!lua flags=no-writes
local inventory = openInventory(KEYS[1], microseconds())
return inventory:lossReply(inventory:lost()) or 0`)

func (d *driver) checkInventory(ctx context.Context, space keyspace) error {
	err := checkInventoryScript.Run(ctx, d.client, space.inventoryKeys()).Err()
	if redis.HasErrorPrefix(err, "TRYAGAIN") {
		return nil // the slot is migrating, and the first batch will check
	}
	return err
}

var recordLostScript = newInventoryScript(`#!lua flags=allow-oom
return openInventory(KEYS[1], microseconds()):recordLost()`)

// acceptLostScript is given the lost keys' names. Locks and notes refer to each other,
// so it also deletes notes that have no lock, and makes locks whose note is gone plain ones.
var acceptLostScript = newInventoryScript(`#!lua flags=allow-oom
local refusal = refusalOf{'time', 'exists', 'hexists', 'hget', 'hgetall', 'hset', 'unlink'}
if refusal then return refusal end

local locks, lost, notes = KEYS[1], KEYS[2], KEYS[3]
local inventory = openInventory(locks, microseconds())
if not inventory.stored then redis.call('UNLINK', notes) end
local held = redis.call('HGETALL', locks)
for i = 1, #held, 2 do
  local name, lock = held[i], held[i + 1]
  if name ~= '' and #lock > 16 and redis.call('HEXISTS', notes, string.sub(lock, 1, 8) .. 'notes') == 0 then
    redis.call('HSET', locks, name, string.sub(lock, 1, 16))
  end
end

inventory:refresh('notes')
for _, name in ipairs(ARGV) do
  local rows = string.match(name, '^[^:]*')
  inventory:refresh(rows)
  inventory:refresh(rows .. ':order')
end
inventory:save()
return redis.call('UNLINK', lost)`)

// AcceptLostTables implements storage.TableGuard. The loss is recorded first, so that it
// stands if this is interrupted.
func (d *driver) AcceptLostTables(ctx context.Context, namespace string) (lost []string, err error) {
	space := d.keyspace(namespace)
	err = d.do(func() error {
		lost, err = recordLostScript.Run(ctx, d.client, space.inventoryKeys()).StringSlice()
		if err != nil || len(lost) == 0 {
			return err
		}
		for _, name := range lost {
			if err := d.repairOrder(ctx, space, name); err != nil {
				return err
			}
		}
		return acceptLostScript.Run(ctx, d.client, space.inventoryKeys(space.notes()), lost).Err()
	})
	return lost, err
}

// These take a table's hash and sorted set, and a cursor. They do one page, and return the
// next cursor, which is empty at the end.
var (
	addToOrderScript = redis.NewScript(`#!lua
local page = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 256)
for i = 1, #page[2], 2 do redis.call('ZADD', KEYS[2], 0, page[2][i]) end
return page[1] == '0' and '' or page[1]`)

	pruneOrderScript = redis.NewScript(`#!lua flags=allow-oom
local keys = redis.call('ZRANGE', KEYS[2], ARGV[1], '+', 'BYLEX', 'LIMIT', 0, 1024)
for _, key in ipairs(keys) do
  if redis.call('HEXISTS', KEYS[1], key) == 0 then redis.call('ZREM', KEYS[2], key) end
end
return #keys == 0 and '' or '(' .. keys[#keys]`)
)

// repairOrder makes a table's sorted set list its rows again, after one of the two was lost.
func (d *driver) repairOrder(ctx context.Context, space keyspace, lostKey string) (err error) {
	name, lostOrder := strings.CutSuffix(lostKey, orderSuffix)
	table := &storage.Table{Name: name}
	script, cursor := pruneOrderScript, "-"
	if lostOrder {
		script, cursor = addToOrderScript, "0"
	}
	for cursor != "" && err == nil {
		cursor, err = script.Run(ctx, d.client, []string{space.rows(table), space.order(table)}, cursor).Text()
	}
	return err
}
