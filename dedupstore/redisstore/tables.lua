-- These read and scan the tables of layout.lua, and write lists of any length to them.

-- readRow returns a row's value, or false.
local function readRow(t, key)
  local page, field = t.key, key
  if t.pages > 1 or t.grouped then
    local hash, groupField = decode('>I3c2', placeOf(key))
    page = pageKey(t, pageOf(t, hash))
    if t.grouped then field = groupField end
  end
  local value = call('HGET', page, field)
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
    local count = math.min((#list - offset) / 2, MAX_ROWS)
    local bytes = 0
    for i = offset + 1, offset + count * 2 do bytes = bytes + #list[i] end
    write(t, {list = list, offset = offset, count = count, bytes = bytes, deletes = true, places = ''})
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

-- serverProcess names this run of the server. Without INFO it uses a function's address, which differs between runs.
local function serverProcess()
  return string.match(serverInfo('server') or '', 'run_id:(%w+)') or string.match(tostring(call), '%w+$')
end

-- scanTable returns the position to go on from, about count rows, and the key that had them. A position is empty
-- at the start and at the end. Rows only ever move to later pages, so one that lasts throughout is returned at
-- least once. A cursor means nothing to another server process, so after a restart, a failover or the move
-- of a slot, its page is begun again.
local function scanTable(t, position, count)
  local process = serverProcess()
  local page, cursor, cursorProcess = string.match(position, '^(%S+) (%S+) (%w+)$')
  page = tonumber(page) or OLD_PAGE
  if cursorProcess ~= process then cursor = '0' end
  if page == OLD_PAGE and not t.drainCursor then page, cursor = 0, '0' end
  if page >= t.pages then return '', {} end -- the table has been emptied

  local key = pageKey(t, page)
  isIntact(t, key)
  local nextCursor, list = scanHash(key, cursor, count, t.grouped and page ~= OLD_PAGE)
  if nextCursor == '0' then page = page + 1 end
  if page == t.pages then return '', list, key end
  return string.format('%d %s %s', page, nextCursor, process), list, key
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
