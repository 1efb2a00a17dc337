#!lua flags=allow-oom
-- Does one step of making a table whole again with what is left of it, after some of its keys have vanished:
-- the pages are marked, the rows are counted, and the index is made afresh. It is given the progress that it
-- last returned, which is empty at the start and at the end.

local repair, name, lostOrder, progress = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4]

local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end
if call('HGET', lostKey, '') ~= repair then return false end
if name == 'locks' or name == 'delegated' or name == 'notes' then return '' end -- which are no tables

local t = openTable(name)

-- countParts finds how many parts of a grouped table's last page are in use.
local function countParts(pages)
  if pages == 1 then return PARTS_PER_GROUPED_PAGE end
  local fields, used = call('HGETALL', pageKey(t, pages - 1)), 1
  for i = 1, #fields, 2 do
    if fields[i] ~= PAGE_MARK then used = math.max(used, math.floor(decode('>I2', fields[i]) / GROUPS_PER_PART) + 1) end
  end
  return (pages - 1) * PARTS_PER_GROUPED_PAGE + used
end

-- restoreHeader goes by the other pages, if the first has vanished.
local function restoreHeader()
  local count = countPages(t)
  local drainingMark = call('HGET', t.key .. ':old', PAGE_MARK)
  local mark = drainingMark or count > 1 and call('HGET', pageKey(t, count - 1), PAGE_MARK)
  if not mark then return end
  t.paged, t.ordered, t.grouped = true, string.byte(mark, 1) == 1, string.byte(mark, 2) == 1
  t.drainCursor = drainingMark and '0'
  t.due = call('EXISTS', t.key .. ':due:pages')
  setParts(t, t.grouped and countParts(count) or count)
end

if progress == '' then
  if not keyExists(name) then restoreHeader() end
  dropIndex(t, 'order')
  call('UNLINK', t.key .. ':order')
  saveTable(t)
  return '0 0 '
end

local rows, bytes, position = string.match(progress, '^(%d+) (%d+) (.*)$')
local nextPosition, list, page = scanTable(t, position, 64)
if missingKeys[1] then call('HSET', page, PAGE_MARK, string.sub(t.header, 1, 2)) end

local keys = {}
t.rows, t.bytes = tonumber(rows), tonumber(bytes)
for i = 1, #list, 2 do
  keys[#keys + 1] = list[i]
  if page ~= t.key .. ':old' then
    t.rows = t.rows + 1
    t.bytes = t.bytes + #list[i + 1] + (t.grouped and ENTRY_SIZE + #list[i] or overheadOf(t, list[i]))
  end
end
if t.ordered or lostOrder then changeIndex(t, 'order', keys, true) end
saveTable(t)
return nextPosition == '' and '' or string.format('%.0f %.0f %s', t.rows, t.bytes, nextPosition)
