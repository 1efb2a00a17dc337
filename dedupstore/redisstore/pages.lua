-- These open and save the tables of layout.lua.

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
  return page == OLD_PAGE and t.key .. ':old' or pageKeyOf(t.key, page)
end

-- isIntact reports whether a page still exists, and notes it if not.
local function isIntact(t, key)
  if key == t.key or call('HGET', key, PAGE_MARK) then return true end
  missingKeys[#missingKeys + 1] = key
  return false
end
