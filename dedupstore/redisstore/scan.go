package redisstore

import (
	"context"

	"github.com/lastword/lastword/internal/storage"
)

// scanScript is given a table, the two ends of a span, a limit, and whether to go backward.
// It reads keys and values at one moment.
var scanScript = newScript(`#!lua flags=no-writes
local t, min, max, limit, backward = openTable(ARGV[1]), ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5] == '1'
local range = backward and {max, min, 'BYLEX', 'REV', 'LIMIT', 0} or {min, max, 'BYLEX', 'LIMIT', 0}
local found, limitAt = {}, #range + 1
eachIndexPage(t, 'order', min, max, backward, function(page)
  range[limitAt] = limit - #found / 2
  for _, key in ipairs(call('ZRANGE', page, unpack(range))) do
    found[#found + 1] = key
    found[#found + 1] = readRow(t, key) or ''
  end
  return #found / 2 == limit
end)
if #found > 0 and not keyExists(ARGV[1]) then missingKeys[1] = t.key end
return unlessMissing(found)`)

func (d *driver) Scan(ctx context.Context, namespace string, span storage.Span) (rows []storage.Row, err error) {
	err = d.do(func() error {
		args := append(appendSpan(nil, span), span.Backward)
		found, err := d.run(ctx, scanScript, d.keyspace(namespace), args...).StringSlice()
		for ; len(found) >= 2; found = found[2:] {
			rows = append(rows, storedRow(span.Table, found[0], found[1]))
		}
		return err
	})
	return rows, err
}

// appendSpan appends a span's table, its ends as ZRANGE takes them, and its limit.
func appendSpan(args []any, span storage.Span) []any {
	end := "+"
	if span.To != "" {
		end = "(" + *escapeKey(&span.To)
	}
	return append(args, span.Table.Name, "["+*escapeKey(&span.From), end, span.Limit)
}

var countScript = newScript(`#!lua flags=no-writes
local function countSpan(t, min, max, limit)
  if min == '[' and max == '+' then
    if not t.paged then return call('HLEN', t.key) end
    return t.rows + (t.drainCursor and math.max(call('HLEN', t.key .. ':old') - 1, 0) or 0)
  end
  local count, pages, QUICK_PAGES = 0, 0, 64
  eachIndexPage(t, 'order', min, max, false, function(page)
    count, pages = count + call('ZLEXCOUNT', page, min, max), pages + 1
    return limit > 0 and count >= limit and pages >= QUICK_PAGES
  end)
  return count
end

local counts = {}
for i = 1, #ARGV, 4 do
  counts[#counts + 1] = countSpan(openTable(ARGV[i]), ARGV[i + 1], ARGV[i + 2], tonumber(ARGV[i + 3]))
end
return unlessMissing(counts)`)

func (d *driver) Count(ctx context.Context, namespace string, spans []storage.Span) ([]int, error) {
	var args []any
	for _, span := range spans {
		args = appendSpan(args, span)
	}
	counts := make([]int, len(spans))
	return counts, d.do(func() error {
		found, err := d.run(ctx, countScript, d.keyspace(namespace), args...).Int64Slice()
		for i, count := range found {
			counts[i] = int(count)
		}
		return err
	})
}
