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

-- isIntact reports whether a page still exists, and notes it if not.
local function isIntact(t, key)
  if key == t.key or call('HGET', key, PAGE_MARK) then return true end
  missingKeys[#missingKeys + 1] = key
  return false
end

-- hasRoom reports whether a table can take that many more bytes before it must be split.
local function hasRoom(t, bytes)
  local partSize = t.grouped and pageSize / 11 or pageSize -- which gives a group three usual marks
  if t.parts == 1 then partSize = pageSize * 4 end         -- as for a queue, which will soon be empty again
  return t.bytes + bytes <= t.parts * partSize
end
