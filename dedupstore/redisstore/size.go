package redisstore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

// sizeScript goes by the count of bytes in each table's header, and by a sample of the rows that are not in pages.
var sizeScript = newScript(`#!lua flags=no-writes
local ROUNDING = 1.08   -- Redis's allocator has only so many sizes
local MARK_OVERHEAD = 20 -- a row's share of its group's field, and of an expiry list

local function sampledSize(t, key)
  local _, list = scanHash(key, 0, 16)
  local bytes = 0
  for i = 1, #list, 2 do bytes = bytes + #list[i + 1] + overheadOf(t, list[i]) end
  return #list == 0 and 0 or bytes / (#list / 2) * call('HLEN', key)
end

local total = 0
for _, name in ipairs(ARGV) do
  local t = openTable(name)
  if not t.paged then t.ordered = keyExists(name .. ':order') end
  total = total + math.max(t.bytes, 0) + (t.grouped and t.rows * MARK_OVERHEAD or 0)
  if t.drainCursor or not t.paged then total = total + sampledSize(t, t.paged and t.key .. ':old' or t.key) end
end
return total * ROUNDING`)

func (d *driver) Size(ctx context.Context, namespace string, tables []*storage.Table) (total int64, err error) {
	err = d.do(func() error {
		total, err = d.run(ctx, sizeScript, d.keyspace(namespace), appendNamesOf(nil, tables)...).Int64()
		return err
	})
	return total, err
}
