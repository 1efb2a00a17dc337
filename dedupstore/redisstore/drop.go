package redisstore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

// dropScript is given the number of tables and their names, and then the table, key and value of each
// row to write. It keeps the last token, and may run when Redis is full, since it frees memory.
var dropScript = newScript(`#!lua flags=allow-oom
local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end

openInventory()
local lastTable = ARGV[1] + 1
for _, name in ipairs{'journal', unpack(ARGV, 2, lastTable)} do dropTable(name) end
if inventory.delegated and inventory.stored then revokeDelegation() end
deleteAllIntents()
call('UNLINK', unpack(KEYS))
for i = lastTable + 1, #ARGV, 3 do call('HSET', keyspace .. ARGV[i], ARGV[i + 1], ARGV[i + 2]) end
inventory.expected = {}
inventory.delegated = false
saveInventory()
return 0`)

func (d *driver) Drop(ctx context.Context, namespace string, tables []*storage.Table, instead ...storage.Write) error {
	args := appendNamesOf([]any{len(tables)}, tables)
	for _, w := range instead {
		args = append(args, w.Table.Name, escapeKey(&w.Key), w.Value)
	}
	return d.do(func() error { return d.run(ctx, dropScript, d.keyspace(namespace), args...).Err() })
}

func appendNamesOf(args []any, tables []*storage.Table) []any {
	for _, t := range tables {
		args = append(args, t.Name)
	}
	return args
}
