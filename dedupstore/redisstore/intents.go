package redisstore

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/lastword/lastword/internal/storage"
)

// An intent is written for every message, and read only after a crash. So a batch's
// intents are stored as one value, and finding one is the reader's work.

var purgeIntentsScript = newScript(lua("purge"))

// readIntentsScript returns a token's intents and the results of its claims, or nothing if it has none.
var readIntentsScript = newScript(`#!lua flags=no-writes
local token = decode('>d', ARGV[1])
local packed, _, resultsField = readIntents(token), intentFields(token)
local results = packed and call('HGET', intentsKey, resultsField)
return unlessMissing(results and {packed, results} or {})`)

// keptApart is KEPT_APART in base.lua.
var keptApart = "\xff\xff\xff\xff"

// isKeptApart reports whether a batch's intents are to have a key of their own, so that the intents hash stays
// small. They are then sent to a staging key, which the script renames: Lua is slow to take in a long string.
func isKeptApart(packed []byte) bool {
	const maxInHash = 4 << 10
	return len(packed) > maxInHash
}

// appendIntents lists each claim's first lock and intent, or nothing if none has an intent.
func appendIntents(packed []byte, claims []storage.Claim) []byte {
	if !slices.ContainsFunc(claims, func(c storage.Claim) bool { return len(c.Intent) > 0 }) {
		return packed
	}
	size := 0
	for i := range claims {
		size += 8 + len(claims[i].Locks[0]) + len(claims[i].Intent)
	}
	packed = slices.Grow(packed, size)
	for i := range claims {
		packed = appendField(packed, claims[i].Locks[0])
		packed = appendField(packed, claims[i].Intent)
	}
	return packed
}

// findIntent returns the intent of the claim that was granted lock.
func findIntent(packed, results, lock string) ([]byte, bool) {
	for _, status := range []byte(results) {
		var name, intent string
		name, packed = cutField(packed)
		intent, packed = cutField(packed)
		if name == lock && storage.Status(status) <= storage.Inherited {
			return []byte(intent), true
		}
	}
	return nil, false
}

// cutField undoes appendField. It returns what there is of a field that has been cut short.
func cutField(packed string) (field, rest string) {
	if len(packed) < 4 {
		return "", ""
	}
	end := min(4+uint64(binary.BigEndian.Uint32([]byte(packed[:4]))), uint64(len(packed)))
	return packed[4:end], packed[end:]
}

// loadIntents turns the claims that the script found abandoned from Busy into Abandoned.
func (d *driver) loadIntents(
	ctx context.Context, space keyspace, b *storage.Batch, abandoned []any, reply *storage.Reply,
) error {
	loaded := map[storage.Token][]any{}
	for _, entry := range abandoned {
		pair, _ := entry.([]any)
		claim := element[int64](pair, 0)
		holder := storage.Token(element[int64](pair, 1))
		if loaded[holder] == nil {
			stored, err := d.run(ctx, readIntentsScript, space, appendToken(nil, holder)).Slice()
			if err != nil {
				return err
			}
			loaded[holder] = stored
		}
		stored := loaded[holder]
		if len(stored) == 0 {
			continue // someone else has finished them all since
		}
		intent, ok := findIntent(element[string](stored, 0), element[string](stored, 1), b.Claims[claim].Locks[0])
		if !ok {
			intent = []byte{0} // which no format has, so the caller reports it as damaged, and only this key waits
		}
		if len(intent) == 0 {
			continue // someone else has finished this one since, and it has been purged
		}
		reply.Grants[claim] = storage.Grant{Status: storage.Abandoned, Holder: holder, Intent: intent}
	}
	return nil
}
