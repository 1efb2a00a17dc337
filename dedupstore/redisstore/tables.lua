-- These read, scan and drop the tables of pages.lua.

-- readRow returns a row's value, or false.
local function readRow(t, key)
  local page, hash, field = t.key
  if t.pages > 1 or t.grouped then
    hash, field = decode('>I3c2', placeOf(key))
    page = pageKey(t, pageOf(t, hash))
  end
  local value = call('HGET', page, t.grouped and field or key)
  if value and t.grouped then
    local rows = appendEntries({}, value)
    value = false
    for i = 1, #rows, 2 do
      if rows[i] == key then value = rows[i + 1] end
    end
  end
  if value or not isIntact(t, page) or not t.drainCursor then return value end
  return isIntact(t, t.key .. ':old') and call('HGET', t.key .. ':old', key)
end

-- inRuns calls putRows or writeRows for a list of any length, and saves the header.
local function inRuns(write, t, list)
  for offset = 0, #list - 1, MAX_ROWS * 2 do
    write(t, {list = list, offset = offset, count = math.min((#list - offset) / 2, MAX_ROWS), deletes = true, places = ''})
  end
  saveTable(t)
end

-- scanHash is HSCAN without the fields that are no rows. It returns a cursor, and a list of keys and values.
local function scanHash(key, cursor, count, isGrouped)
  local found, list = call('HSCAN', key, cursor, 'COUNT', count), {}
  local fields = found[2]
  for i = 1, #fields, 2 do
    if isRowField(fields[i]) and isGrouped then
      appendEntries(list, fields[i + 1])
    elseif isRowField(fields[i]) then
      list[#list + 1] = fields[i]
      list[#list + 1] = fields[i + 1]
    end
  end
  return found[1], list
end

-- scanTable returns the position to go on from, and about count rows. A position is empty at the start and at
-- the end. Rows only ever move to later pages, so one that lasts throughout is returned at least once.
local function scanTable(t, position, count)
  local OLD = -1
  local page, cursor = string.match(position, '^(%S+) (%S+)$')
  page, cursor = tonumber(page) or OLD, cursor or '0'
  if page == OLD and not t.drainCursor then page, cursor = 0, '0' end
  if page >= t.pages then return '', {} end -- the table has been emptied

  local key, list = page == OLD and t.key .. ':old' or pageKey(t, page)
  isIntact(t, key)
  cursor, list = scanHash(key, cursor, count, t.grouped and page ~= OLD)
  if cursor == '0' then page = page + 1 end
  return page < t.pages and page .. ' ' .. cursor or '', list, key
end

-- eachIndexPage calls visit with the key of each page that may have members between two limits,
-- which are written as ZRANGE takes them, until it returns true.
local function eachIndexPage(t, name, min, max, backward, visit)
  local index = t.key .. ':' .. name
  local bound, last = lastBound(t, name, min), lastBound(t, name, max == '(' and '[' or max)
  if backward then bound, last = last, bound end
  while bound do
    local page = indexPageKey(index, bound)
    if bound ~= '' and call('EXISTS', page) == 0 then noteMissingIndex(name, page) end
    if visit(page) or bound == last then return end
    if backward then
      bound = call('ZRANGE', index .. ':pages', '(' .. bound, '-', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
    else
      bound = call('ZRANGE', index .. ':pages', '(' .. bound, max, 'BYLEX', 'LIMIT', '0', '1')[1]
    end
  end
end

-- countPages finds how many pages a table has without its header, even if some have vanished.
local function countPages(t)
  local MAX_GAP = 32
  local count, page = t.pages, t.pages
  while page < count + MAX_GAP do
    if call('EXISTS', pageKey(t, page)) == 1 then count = page + 1 end
    page = page + 1
  end
  return count
end

-- dropIndex deletes all but the first page of an index.
local function dropIndex(t, name)
  local index, pages = t.key .. ':' .. name, {}
  local bounds = call('ZRANGE', index .. ':pages', 0, -1)
  for i = 2, #bounds do pages[i - 1] = indexPageKey(index, bounds[i]) end
  if #bounds == 0 then -- the directory may have vanished
    for number = 1, t[name] do pages[number] = index .. ':' .. number end
  end
  pages[#pages + 1] = index .. ':pages'
  callWithAll('UNLINK', nil, pages)
  t[name] = 0
end

-- dropLists deletes the expiry lists that a sorted set names, and the set.
local function dropLists(t, names)
  local keys = call('ZRANGE', names, 0, -1)
  for i = 1, #keys do keys[i] = t.key .. ':expiry:' .. keys[i] end
  keys[#keys + 1] = names
  callWithAll('UNLINK', nil, keys)
end

-- dropPages deletes those of a table's keys that format 1 does not have.
local function dropPages(t, count)
  local keys = {t.key .. ':old'}
  for page = 1, count - 1 do keys[page + 1] = pageKey(t, page) end
  callWithAll('UNLINK', nil, keys)
  dropIndex(t, 'order')
  local index = t.key .. ':due'
  for _, bound in ipairs(call('ZRANGE', index .. ':pages', 1, -1)) do dropLists(t, indexPageKey(index, bound)) end
  dropLists(t, index)
  dropIndex(t, 'due')
end

-- dropTable deletes a table, which must then be opened again.
local function dropTable(name)
  local t = openTable(name)
  dropPages(t, t.paged and t.pages or countPages(t))
  dropLists(t, t.key .. ':expiry')
  call('UNLINK', t.key, t.key .. ':order')
  openTables[name] = nil
end

-- hasNoRows makes sure that a table is empty. Its count of rows is wrong if someone has put back an older page.
local function hasNoRows(t)
  for page = 0, t.pages - 1 do
    if call('HLEN', pageKey(t, page)) ~= 1 then return false end
  end
  return true
end

-- tidyTable follows a change to a table. It gives back the pages of one that is now empty.
local function tidyTable(name)
  local t = openTable(name)
  if t.paged and t.rows == 0 and not t.drainCursor and mayRunAll() and hasNoRows(t) then dropTable(name) end
  refreshInventory(name)
  if t.ordered then refreshInventory(name .. ':order') end
end
