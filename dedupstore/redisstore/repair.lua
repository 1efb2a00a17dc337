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

-- restoreHeader goes by the marks of the other pages, if the first has vanished.
local function restoreHeader()
  local function takeLayoutFrom(key)
    local mark = call('HGET', key, PAGE_MARK)
    if not mark then return false end
    local ordered, grouped, parts = decode(LAYOUT, mark)
    t.paged, t.ordered, t.grouped = true, ordered == 1, grouped == 1
    setParts(t, math.max(t.parts, parts))
    return true
  end
  for page = 1, countPages(t) - 1 do takeLayoutFrom(pageKey(t, page)) end
  if takeLayoutFrom(t.key .. ':old') then t.drainCursor = '0' end
  t.due = call('EXISTS', t.key .. ':due:pages')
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
if missingKeys[1] then markPage(t, page) end

local keys = {}
t.rows, t.bytes = tonumber(rows), tonumber(bytes)
for i = 1, #list, 2 do
  keys[#keys + 1] = list[i]
  if page ~= t.key .. ':old' then
    t.rows = t.rows + 1
    t.bytes = t.bytes + #list[i + 1] + (t.grouped and struct.size(ENTRY) + #list[i] or overheadOf(t, list[i]))
  end
end
if t.ordered or lostOrder then changeIndex(t, 'order', keys, true) end
saveTable(t)
return nextPosition == '' and '' or string.format('%.0f %.0f %s', t.rows, t.bytes, nextPosition)
