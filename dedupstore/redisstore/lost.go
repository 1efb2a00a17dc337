package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/lastword/lastword/internal/storage"
)

// inventory.lua and layout.lua say how a key is known to have vanished.

// vanishedPrefix starts a script's error, and is followed by the keys.
const vanishedPrefix = "VANISHED "

func vanishedError(reply error) error {
	_, keys, _ := strings.Cut(reply.Error(), vanishedPrefix)
	return lossError(keys)
}

func lossError(keys string) error {
	return fmt.Errorf("%w: Redis no longer has %s, which someone has deleted or the server has evicted",
		storage.ErrBehind, keys)
}

// findLostScript looks for the keys in the inventory, and for some pages of each table and index, from a number
// on. It returns the number to go on from, or zero, and then the keys that it has missed.
var findLostScript = newScript(`#!lua flags=no-writes
local STEP, first = 500, tonumber(ARGV[1])
openInventory()
local reply = {0}
for _, name in ipairs(first == 0 and lostKeys() or {}) do missingKeys[#missingKeys + 1] = keyspace .. name end
for _, token in ipairs(first == 0 and tokensWithIntents() or {}) do
  local isKeptApart = call('HGET', intentsKey, (intentFields(token))) == KEPT_APART
  if isKeptApart and call('EXISTS', intentsKeyOf(token)) == 0 then table.insert(missingKeys, intentsKeyOf(token)) end
end
for _, name in ipairs(expectedTables()) do
  local t = openTable(name)
  for page = first, math.min(first + STEP, t.pages) - 1 do isIntact(t, pageKey(t, page)) end
  if t.drainCursor then isIntact(t, t.key .. ':old') end

  lastBound(t, 'order', '+') -- which looks for the directory
  local bounds = t.order > 0 and call('ZRANGE', t.key .. ':order:pages', first, first + STEP - 1) or {}
  for _, bound in ipairs(bounds) do
    local page = indexPageKey(t.key .. ':order', bound)
    if bound ~= '' and call('EXISTS', page) == 0 then noteMissingIndex('order', page) end
  end
  if t.pages > first + STEP or #bounds == STEP then reply[1] = first + STEP end
end
for i, key in ipairs(missingKeys) do reply[i + 1] = key end
return reply`)

// findLost returns all the keys that have vanished.
func (d *driver) findLost(ctx context.Context, space keyspace) (keys []string, _ error) {
	for from := int64(0); ; {
		reply, err := d.run(ctx, findLostScript, space, from).Slice()
		if err != nil {
			return nil, err
		}
		for i := 1; i < len(reply); i++ {
			keys = append(keys, element[string](reply, i))
		}
		from = element[int64](reply, 0)
		if from == 0 {
			slices.Sort(keys)
			return slices.Compact(keys), nil
		}
	}
}

func (d *driver) checkInventory(ctx context.Context, space keyspace) error {
	const maxNamed = 10
	keys, err := d.findLost(ctx, space)
	if redis.HasErrorPrefix(err, "TRYAGAIN") {
		return nil // the slot is migrating, and the first batch will check
	}
	if len(keys) > maxNamed {
		keys = append(keys[:maxNamed], fmt.Sprintf("and %d more", len(keys)-maxNamed))
	}
	if len(keys) > 0 {
		return lossError(strings.Join(keys, ", "))
	}
	return err
}

// recordLostScript is given a name for the repair, and the names of what is lost. No batch runs from then on.
// A repair takes over from any earlier one, which stops at its next step.
var recordLostScript = newScript(`#!lua flags=allow-oom
openInventory()
if inventory.identity then call('HSET', lostKey, inventory.identity, ARGV[2]) end
return call('HSET', lostKey, '', ARGV[1])`)

var repairTableScript = newScript(lua("repair"))

// acceptLostScript is given the repair's name, a row's table, key and value, and then the tables that have been
// repaired. Locks and intents refer to each other, so it also deletes intents that may have no lock, and makes
// locks whose intent is gone plain ones.
var acceptLostScript = newScript(`#!lua flags=allow-oom
local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end
if call('HGET', lostKey, '') ~= ARGV[1] then return false end
inRuns(writeRows, openTable(ARGV[2]), {ARGV[3], ARGV[4]})

openInventory()
if not inventory.stored then call('UNLINK', delegatedKey) end
if inventory.delegated then revokeDelegation() end
if not inventory.stored or not keyExists('notes') then deleteAllIntents() end
for _, token in ipairs(tokensWithIntents()) do
  if not readIntents(token) then deleteIntents(token) end
end
local fields = call('HGETALL', locksKey)
for i = 1, #fields, 2 do
  local name, lock = fields[i], fields[i + 1]
  if name ~= '' and #lock > LOCK_SIZE then
    local intents = intentFields(decode('>d', lock))
    if call('HEXISTS', intentsKey, intents) == 0 then call('HSET', locksKey, name, string.sub(lock, 1, LOCK_SIZE)) end
  end
end

for _, name in ipairs{'notes', unpack(ARGV, 5)} do
  refreshInventory(name)
  refreshInventory(name .. ':order')
end
saveInventory()
return call('UNLINK', lostKey)`)

var errRepairOvertaken = errors.New("another process has begun to recover the handler, or has reset it")

// AcceptLostTables implements storage.TableGuard. The loss is recorded first, so that it
// stands if this is interrupted.
func (d *driver) AcceptLostTables(ctx context.Context, namespace string, note storage.LossNote) error {
	space := d.keyspace(namespace)
	return d.do(func() error {
		keys, err := d.findLost(ctx, space)
		if err != nil || len(keys) == 0 {
			return err
		}
		err = d.acceptLost(ctx, space, lostParts(space, keys), note)
		if errors.Is(err, redis.Nil) {
			return errRepairOvertaken
		}
		return err
	})
}

func (d *driver) acceptLost(ctx context.Context, space keyspace, lost []string, note storage.LossNote) error {
	repair := rand.Text()
	if err := d.run(ctx, recordLostScript, space, repair, strings.Join(lost, " ")).Err(); err != nil {
		return err
	}
	row, err := note(lost)
	if err != nil {
		return err
	}
	args := []any{repair, row.Table.Name, escapeKey(&row.Key), row.Value}
	for _, part := range lost {
		table, lostOrder := strings.CutSuffix(part, orderSuffix)
		if err := d.repairTable(ctx, space, repair, table, lostOrder); err != nil {
			return err
		}
		args = append(args, table)
	}
	return d.run(ctx, acceptLostScript, space, args...).Err()
}

const orderSuffix = ":order"

// lostParts names the tables whose rows were in some keys, and with orderSuffix those whose index was.
func lostParts(space keyspace, keys []string) (parts []string) {
	for _, key := range keys {
		table, rest, _ := strings.Cut(strings.TrimPrefix(key, string(space)), ":")
		if strings.HasPrefix(":"+rest, orderSuffix) {
			table += orderSuffix
		}
		parts = append(parts, table)
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

func (d *driver) repairTable(ctx context.Context, space keyspace, repair, table string, lostOrder bool) error {
	progress := ""
	for {
		var err error
		progress, err = d.run(ctx, repairTableScript, space, repair, table, lostOrder, progress).Text()
		if err != nil || progress == "" {
			return err
		}
	}
}
