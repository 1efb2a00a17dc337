package redisstore

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lastword/lastword/internal/storage"
)

// Redis cannot scan a hash as it was at one moment. So while a walk lasts, exchange.lua saves
// each row's old value, or that it was absent, in a journal before it first changes the row. The
// walk takes the rows that are not in the journal from their tables, and then the journal itself.
//
// The journal's fields are the key of a table, a zero byte and the key of a row.

// journalLife is how long a journal outlasts a walker that has stalled or died.
const journalLife = 5 * time.Minute

// startWalkScript returns the last token. That is followed by the intents of each token that has any, and the
// results of its claims, and the names of its locks that have one. There are only as many as messages in flight.
var startWalkScript = newScript(`#!lua flags=allow-oom
local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end

openInventory()
local vanished = lostKeys()
if vanished then return lossReply(vanished) end
if inventory.delegated then revokeDelegation() end

dropTable('journal')
local journal = openTable('journal')
journal.paged = not isSharedWithFormat1()
saveTable(journal)
call('HSET', journal.key, WALKER, ARGV[1])
call('PEXPIRE', journal.key, ARGV[2])

local reply, byToken, fields = {inventory.token}, {}, call('HGETALL', locksKey)
for i = 1, #fields, 2 do
  if fields[i] ~= '' and #fields[i + 1] > LOCK_SIZE then
    local token = decode('>d', fields[i + 1])
    if not byToken[token] then
      local _, resultsField = intentFields(token)
      byToken[token] = {readIntents(token) or '', call('HGET', intentsKey, resultsField) or ''}
      reply[#reply + 1] = byToken[token]
    end
    table.insert(byToken[token], fields[i])
  end
end
return unlessMissing(reply)`)

// walkTableScript is given the walk's name, the journal's life, a table, a position and a number of rows. It returns
// the next position and some keys with their values, or nothing if the journal is not the walk's.
var walkTableScript = newScript(`#!lua flags=allow-oom
local walker, life, name, from, count = unpack(ARGV)
local journal, t = openTable('journal'), openTable(name)
if call('HGET', journal.key, WALKER) ~= walker then return {} end
call('PEXPIRE', journal.key, life)

local position, list = scanTable(t, from, count)
if t ~= journal and missingKeys[1] then return unlessMissing() end
if t == journal and position == '' then -- a table whose first page vanished meanwhile has looked empty
  openInventory()
  local vanished = lostKeys()
  if vanished then return lossReply(vanished) end
end

local found = {position}
for i = 1, #list, 2 do
  if t == journal or not readRow(journal, journalField(t, list[i])) then
    found[#found + 1] = list[i]
    found[#found + 1] = t == journal and t.paged and string.sub(list[i + 1], 2) or list[i + 1]
  end
end
return missingKeys[1] and {} or found`)

var endWalkScript = newScript(`#!lua flags=allow-oom
local owner = call('HGET', keyspace .. 'journal', WALKER)
local isSpoilt = not owner and openTable('journal').paged -- see journal.lua
if (owner == ARGV[1] or isSpoilt) and mayRunAll() then dropTable('journal') end
return 0`)

var errWalkOvertaken = errors.New("the handler's state could not be read as of one moment: " +
	"another backup has begun, it has been reset, or this one has stalled for minutes")

type walk struct {
	driver  *driver
	space   keyspace
	owner   string
	visitor storage.Visitor
}

func (d *driver) Walk(
	ctx context.Context, namespace string, tables []*storage.Table, visitor storage.Visitor,
) (last storage.Token, err error) {
	w := &walk{d, d.keyspace(namespace), rand.Text(), visitor}
	err = d.do(func() error {
		// If this fails, the journal expires.
		defer d.run(context.WithoutCancel(ctx), endWalkScript, w.space, w.owner)
		if last, err = w.start(ctx); err != nil {
			return err
		}
		byName := map[string]*storage.Table{}
		for _, t := range tables {
			byName[t.Name] = t
			visit := func(key, stored string) error { return w.row(t, key, stored) }
			if err := w.scan(ctx, t.Name, visit); err != nil {
				return err
			}
		}
		return w.scan(ctx, "journal", func(field, stored string) error {
			name, key, _ := strings.Cut(strings.TrimPrefix(field, string(w.space)), "\x00")
			if stored == "" || byName[name] == nil {
				return nil
			}
			return w.row(byName[name], key, stored)
		})
	})
	return last, err
}

// start opens the journal, and shows the visitor the intents.
func (w *walk) start(ctx context.Context) (last storage.Token, _ error) {
	reply, err := w.driver.run(ctx, startWalkScript, w.space, w.owner, journalLife.Milliseconds()).Slice()
	if err != nil {
		return 0, err
	}
	for i := 1; i < len(reply); i++ {
		batch := element[[]any](reply, i)
		for j := 2; j < len(batch); j++ {
			lock := element[string](batch, j)
			intent, ok := findIntent(element[string](batch, 0), element[string](batch, 1), lock)
			if !ok {
				return 0, fmt.Errorf("%w: the intents of a batch are damaged", storage.ErrVersion)
			}
			if err := w.visitor.Intent(lock, intent); err != nil {
				return 0, err
			}
		}
	}
	return storage.Token(element[int64](reply, 0)), nil
}

// scan sizes each request by the last, since a row may be of any size up to many megabytes.
func (w *walk) scan(ctx context.Context, table string, use func(field, value string) error) error {
	const maxRows = 512
	const targetBytes = 1 << 20
	position := ""
	rows := 4
	for {
		life := journalLife.Milliseconds()
		page, err := w.driver.run(ctx, walkTableScript, w.space, w.owner, life, table, position, rows).StringSlice()
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return errWalkOvertaken
		}
		size := 1
		for i := 1; i < len(page); i += 2 {
			if err := use(page[i], page[i+1]); err != nil {
				return err
			}
			size += len(page[i+1])
		}
		position = page[0]
		if position == "" {
			return nil
		}
		rows = max(min(2*rows, rows*targetBytes/size, maxRows), 1)
	}
}

func (w *walk) row(t *storage.Table, key, stored string) error {
	row := storage.Write{Row: storedRow(t, key, stored)}
	if t.Expiring && len(stored) > prefixLen {
		row.Since = bucket(binary.BigEndian.Uint32([]byte(stored[:prefixLen]))).lastSecond()
	}
	return w.visitor.Row(row)
}
