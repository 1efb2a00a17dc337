-- Redis moves a key in one piece, and cannot move a large one at all. So a table is kept in pages,
-- which are hashes: 'records', 'records:1', 'records:2' and so on. The hash of a row's key says which
-- page has it, by linear hashing: as the table grows, the pages are split in turn, one at a time.
-- The script that writes also does the splitting, so no one ever sees a split half done.
--
-- Each page has the field PAGE_MARK, by which an empty page is told from one that has vanished. In the
-- first page its value is the table's header. In the others it is the table's layout when that page was last
-- split, from which a reader can tell which rows the page has.
--
-- A table with no header is 'unpaged': it is one hash of any size, as in format 1. See convert.lua.

local PAGE_MARK = '\0\255page\255\0'
local LAYOUT = '>BBI4'                 -- ordered, grouped, parts
local HEADER = LAYOUT .. 'ddI4I4Bc0'   -- and then rows, bytes, order, due, drainCursor: see openTable

-- What linear hashing counts and splits are parts. A part is a page, except in a grouped table (see groups.lua).
local PARTS_PER_GROUPED_PAGE, GROUPS_PER_PART = 32, 1024

local openTables = {}

-- missingKeys has the pages that this script has looked for in vain.
local missingKeys = {}

-- unlessMissing returns a script's reply, or an error if it has needed a page that has vanished.
local function unlessMissing(reply)
  return missingKeys[1] and redis.error_reply('VANISHED ' .. missingKeys[1]) or reply
end

local function setParts(t, parts)
  t.parts, t.partsPerPage = parts, t.grouped and PARTS_PER_GROUPED_PAGE or 1
  t.pages = math.ceil(parts / t.partsPerPage)
  while t.span < parts do t.span = t.span * 2 end
end

-- openTable returns the description of a table that all of these libraries call t. saveTable stores its changes.
local function openTable(name)
  local t = openTables[name]
  if t then return t end
  t = {
    key = keyspace .. name,
    header = false,      -- as it is stored
    paged = false,
    ordered = false,
    grouped = false,
    parts = 1, partsPerPage = 1, pages = 1,
    span = 1,            -- the least power of two that is not below parts
    rows = 0, bytes = 0, -- in its pages
    order = 0, due = 0,  -- the number of the latest page of each index: see index.lua
    drainCursor = false, -- see convert.lua
  }
  openTables[name] = t
  t.header = call('HGET', t.key, PAGE_MARK)
  if t.header then
    local ordered, grouped, parts, cursor
    ordered, grouped, parts, t.rows, t.bytes, t.order, t.due, cursor = decode(HEADER, t.header)
    t.paged, t.ordered, t.grouped = true, ordered == 1, grouped == 1
    t.drainCursor = cursor ~= '' and cursor
    setParts(t, parts)
  end
  return t
end

local function saveTable(t)
  if not t.paged then return end
  local cursor = t.drainCursor or ''
  local header = encode(HEADER, t.ordered and 1 or 0, t.grouped and 1 or 0,
    t.parts, t.rows, t.bytes, t.order, t.due, #cursor, cursor)
  if header ~= t.header then call('HSET', t.key, PAGE_MARK, header) end
  t.header = header
end

-- OLD_PAGE is the number of the hash whose rows have yet to be converted.
local OLD_PAGE = -1

local function pageKey(t, page)
  if page == OLD_PAGE then return t.key .. ':old' end
  return page == 0 and t.key or string.format('%s:%d', t.key, page)
end

-- markPage does nothing to the first page, whose header saveTable writes.
local function markPage(t, key)
  if key == t.key then return end
  call('HSET', key, PAGE_MARK, encode(LAYOUT, t.ordered and 1 or 0, t.grouped and 1 or 0, t.parts))
end

-- pageOf returns the number of a hash's page. If its part has yet to be made, it is in the one that will be split.
local function pageOf(t, hash)
  local part = hash % t.span
  if part >= t.parts then part = part - t.span / 2 end
  return (part - part % t.partsPerPage) / t.partsPerPage
end

-- isIntact reports whether a page still exists, and notes it if not.
local function isIntact(t, key)
  if key == t.key or call('HGET', key, PAGE_MARK) then return true end
  missingKeys[#missingKeys + 1] = key
  return false
end

-- isRowField tells the store's own fields from rows' keys, which escapeKey in pages.go keeps apart from them.
local function isRowField(field)
  return string.sub(field, 1, #PAGE_MARK) ~= PAGE_MARK or string.byte(field, #PAGE_MARK + 1) == 0
end

-- placeOf returns a row's place: three bytes of hash that choose its page, and then the field of its group.
-- It is placeOf in pages.go.
local function placeOf(key)
  local digest = redis.sha1hex(key)
  local hash, group = tonumber(string.sub(digest, 1, 6), 16), tonumber(string.sub(digest, 7, 10), 16)
  return encode('>I3I2', hash, hash % PARTS_PER_GROUPED_PAGE * GROUPS_PER_PART + group % GROUPS_PER_PART)
end

-- decodePlaces returns a list with the HASH or the FIELD of each place in a string.
local PLACE_SIZE, HASH, FIELD = 5, 'I3xx', 'xxxc2'
local function decodePlaces(places, which)
  return {decode('>' .. string.rep(which, #places / PLACE_SIZE), places)}
end

-- overheadOf returns about what Redis needs for a row beyond its value, in a hash and in any index.
local function overheadOf(t, key)
  return #key + 80 + (t.ordered and #key + 96 or 0)
end

-- putFields writes to one page the rows with the chosen numbers, or all if chosen is nil. It appends
-- their keys to changes.added or changes.deleted. write.lua says what rows is.
local function putFields(t, page, rows, chosen, changes)
  isIntact(t, page)
  local list, offset, added, deleted = rows.list, rows.offset, changes.added, changes.deleted
  local sets, count, firstDeleted, bytes = {}, 0, #deleted + 1, 0
  for n = 1, chosen and #chosen or rows.count do
    local at = offset + (chosen and chosen[n] or n) * 2
    local key, value = list[at - 1], list[at]
    local before = call('HSTRLEN', page, key)
    bytes = bytes + #value - before
    if value == '' then
      deleted[#deleted + 1] = key
      if before > 0 then
        t.rows = t.rows - 1
        bytes = bytes - overheadOf(t, key)
      end
    else
      sets[count + 1], sets[count + 2] = key, value
      count = count + 2
      if before == 0 then
        added[#added + 1] = key
        t.rows = t.rows + 1
        bytes = bytes + overheadOf(t, key)
      end
    end
  end
  t.bytes = t.bytes + bytes
  if count > 0 then call('HSET', page, unpack(sets)) end
  if #deleted >= firstDeleted then call('HDEL', page, unpack(deleted, firstDeleted)) end
end

-- replaceFields is a quicker putFields, for rows that are known to exist.
local function replaceFields(t, page, rows, chosen, changes)
  isIntact(t, page)
  local list, first, last = rows.list, rows.offset + 1, rows.offset + rows.count * 2
  if chosen then
    list, first, last = {}, 1, #chosen * 2
    for n = 1, #chosen do
      local at = rows.offset + chosen[n] * 2
      list[n * 2 - 1], list[n * 2] = rows.list[at - 1], rows.list[at]
    end
  end
  local added = call('HSET', page, unpack(list, first, last))
  if added > 0 then -- they have been lost since they were read
    t.rows = t.rows + added
    for i = first, last, 2 do table.insert(changes.added, list[i]) end
  end
end

-- splitFields moves to a new page the rows that belong to its part.
local function splitFields(from, to, part, modulus)
  local moved, keys = {}, {}
  for _, key in ipairs(call('HKEYS', from)) do
    if tonumber(string.sub(redis.sha1hex(key), 1, 6), 16) % modulus == part and isRowField(key) then
      keys[#keys + 1] = key
      moved[#keys * 2 - 1], moved[#keys * 2] = key, call('HGET', from, key)
    end
  end
  callWithAll('HSET', to, moved)
  callWithAll('HDEL', from, keys)
end
