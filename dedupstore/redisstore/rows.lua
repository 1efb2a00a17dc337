-- Rows to write, up to MAX_ROWS of them, are described by a Lua table:
--   list, offset, count  where they are: keys and values in turn. An empty value deletes its row
--   areEntries           whether the list instead has an ENTRY of layout.lua for each
--   deletes              whether any of them may be a delete
--   replaces             whether they all replace rows of known sizes
--   bytes                how many they add to the table: exactly if they replace rows, and otherwise roughly
--   places               the place of each, or '' if those have yet to be worked out
--   fields               the FIELD of each place, which putRows adds if the table is grouped
--   spans                a SPAN for each of their pages
--   parts, partsPerPage  the table's layout when the spans were worked out
--
-- The client sorts rows into spans, since Lua is slow at that.

-- decodePlaces returns a list with the HASH or the FIELD of each place in a string.
local function decodePlaces(places, which)
  return {decode('>' .. string.rep(which, #places / PLACE_SIZE), places)}
end

-- putSpans calls a function such as putGroups for each span.
local function putSpans(put, t, rows, changes)
  for position = 1, #rows.spans, SPAN_SIZE do
    local page, first, last = decode(SPAN, rows.spans, position)
    put(t, pageKey(t, page), rows, first, last, changes)
  end
end
