-- Rows to write, up to MAX_ROWS of them, are described by a Lua table:
--   list, offset, count  where they are: keys and values in turn. An empty value deletes its row
--   areEntries           whether the list instead has an ENTRY of groups.lua for each
--   deletes              whether any of them may be a delete
--   growth               if they all replace rows of known sizes, by how many bytes they are longer
--   places               their places, or '' if those have yet to be worked out

-- asPairs returns the rows as keys and values.
local function asPairs(rows)
  if not rows.areEntries then return rows end
  local list = {}
  for n = 1, rows.count do appendEntries(list, rows.list[rows.offset + n]) end
  return {list = list, offset = 0, count = rows.count, deletes = rows.deletes, places = rows.places}
end

-- placesOf returns the rows' places, and works them out if the client has not.
local function placesOf(rows)
  if rows.places == '' then
    local places = {}
    for n = 1, rows.count do places[n] = placeOf(rows.list[rows.offset + n * 2 - 1]) end
    rows.places = table.concat(places)
  end
  return rows.places
end

-- asEntries undoes asPairs.
local function asEntries(rows)
  if rows.areEntries then return rows end
  local list = decodePlaces(placesOf(rows), HASH)
  for n = 1, rows.count do
    local key, value = unpack(rows.list, rows.offset + n * 2 - 1, rows.offset + n * 2)
    list[n] = encode(ENTRY, list[n], #key, #value) .. key .. value
  end
  return {list = list, offset = 0, count = rows.count, deletes = rows.deletes, places = rows.places, areEntries = true}
end

-- grow adds parts until there is room for that many more bytes.
local function grow(t, bytes)
  local isSmall = t.parts == 1 and t.bytes + bytes <= pageSize * 4 -- as a queue is, which will soon be empty again
  if isSmall then return end
  local MAX_PARTS = 2 ^ 24 -- a hash has 24 bits
  local partSize = t.grouped and pageSize / 11 or pageSize -- which gives a group three usual marks
  while t.bytes + bytes > t.parts * partSize and t.parts < MAX_PARTS and mayRunAll() do
    local new = t.parts
    local half = new == t.span and new or t.span / 2 -- the new part takes half the rows of the one this far before it
    local from, to = pageKey(t, pageOf(t, new - half)), pageKey(t, math.floor(new / t.partsPerPage))
    local isNewPage = new % t.partsPerPage == 0
    if not isIntact(t, from) or not (isNewPage or isIntact(t, to)) then return end
    if isNewPage then call('UNLINK', to) end -- it may be left from before a loss
    local split = t.grouped and splitGroups or splitFields
    split(from, to, new, half * 2)
    setParts(t, new + 1)
    markPage(t, from)
    markPage(t, to)
  end
end

-- byPage maps the number of each page to the numbers of the places that it has.
local function byPage(t, places)
  local pages, hashes = {}, decodePlaces(places, HASH)
  for n = 1, #places / PLACE_SIZE do
    local page = pageOf(t, hashes[n])
    local chosen = pages[page]
    if chosen then chosen[#chosen + 1] = n else pages[page] = {n} end
  end
  return pages
end

-- putRows writes rows, and leaves the index and the header to its caller. Unless the table is
-- grouped, it returns the keys that were added and those that were to be deleted.
local function putRows(t, rows)
  local put, changes
  if t.grouped then
    put = putGroups
    rows = asEntries(rows)
    rows.fields = decodePlaces(rows.places, FIELD)
  else
    put = putFields
    rows = asPairs(rows)
    changes = {added = {}, deleted = {}}
  end
  if rows.growth and not t.grouped and not t.drainCursor then
    put = replaceFields
    t.bytes = t.bytes + rows.growth
    if t.paged then grow(t, 0) end
  elseif t.paged then
    local list, bytes = rows.list, 0
    for i = rows.offset + 1, rows.offset + rows.count * (t.grouped and 1 or 2) do bytes = bytes + #list[i] end
    grow(t, bytes) -- first, so that these rows need not be moved
  end
  if t.pages == 1 then
    put(t, t.key, rows, nil, changes)
  else
    for page, chosen in pairs(byPage(t, placesOf(rows))) do put(t, pageKey(t, page), rows, chosen, changes) end
  end
  return changes
end

-- writeRows is putRows that also keeps an ordered table's index, and deletes the rows' unconverted copies.
local function writeRows(t, rows)
  if t.drainCursor and isIntact(t, t.key .. ':old') then
    local keys, written = {}, asPairs(rows)
    for n = 1, rows.count do keys[n] = written.list[written.offset + n * 2 - 1] end
    call('HDEL', t.key .. ':old', unpack(keys))
  end
  local changes = putRows(t, rows)
  if t.ordered then
    changeIndex(t, 'order', changes.added, true)
    changeIndex(t, 'order', changes.deleted, false)
  end
end

-- writeRun writes one of a batch's runs of rows: see batch.lua.
local function writeRun(t, run)
  writeRows(t, run)
  if run.bucket > 0 then
    pushExpiring(t, run.bucket, t.grouped and {BY_PLACE .. placesOf(run)} or packKeys(asPairs(run)))
  end
  saveTable(t)
end
