-- Rows to write, up to MAX_ROWS of them, are described by a Lua table:
--   list, offset, count  where they are: keys and values in turn. An empty value deletes its row
--   areEntries           whether the list instead has an ENTRY of groups.lua for each
--   deletes              whether any of them may be a delete
--   replaces             whether they all replace rows of known sizes
--   bytes                how many they add to the table: exactly if they replace rows, and otherwise roughly
--   places               the place of each (see places.lua), or '' if those have yet to be worked out
--   spans                for each of their pages, its number and those of the first and the last row that it gets
--   parts, partsPerPage  the table's layout when the spans were worked out
--
-- The client sorts rows into spans, since Lua is slow at that.

local SPAN = '>I3I2I2'

-- decodePlaces returns a list with the HASH or the FIELD of each place in a string.
local PLACE_SIZE, HASH, FIELD = 5, 'I3xx', 'xxxc2'
local function decodePlaces(places, which)
  return {decode('>' .. string.rep(which, #places / PLACE_SIZE), places)}
end

local function hasCurrentSpans(t, rows)
  return rows.parts == t.parts and rows.partsPerPage == t.partsPerPage
end

-- putSpans calls a function such as replaceFields for each span.
local function putSpans(put, t, rows, changes)
  local position = 1
  while position <= #rows.spans do
    local page, first, last
    page, first, last, position = decode(SPAN, rows.spans, position)
    put(t, pageKey(t, page), rows, first, last, changes)
  end
end

-- replaceFields is a quicker putFields (see write.lua), for rows that are known to exist. It may be given no changes.
local function replaceFields(t, page, rows, first, last, changes)
  local from, to = rows.offset + first * 2 - 1, rows.offset + last * 2
  local added = call('HSET', page, unpack(rows.list, from, to))
  if added == 0 then return end

  -- They have been lost since they were read.
  isIntact(t, page)
  t.rows = t.rows + added
  if not changes then return end
  for i = from, to, 2 do table.insert(changes.added, rows.list[i]) end
end
