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

local function placesOf(rows)
  if rows.places == '' then
    local places = {}
    for n = 1, rows.count do places[n] = placeOf(rows.list[rows.offset + n * 2 - 1]) end
    rows.places = table.concat(places)
  end
  return rows.places
end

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
  local partSize = t.grouped and pageSize / 11 or pageSize -- which gives a group three usual marks
  while t.bytes + bytes > t.parts * partSize and t.parts < MAX_PARTS and mayRunAll() do
    local new = t.parts
    local half = new == t.span and new or t.span / 2
    local from, to = pageKey(t, pageOf(t, new - half)), pageKey(t, math.floor(new / t.partsPerPage))
    if not isIntact(t, from) then return end
    if new % t.partsPerPage == 0 then
      call('UNLINK', to)
      call('HSET', to, PAGE_MARK, string.sub(t.header, 1, 2))
    end
    local split = t.grouped and splitGroups or splitFields
    split(from, to, new, half * 2)
    setParts(t, new + 1)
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
  local put, changes = putGroups
  if t.grouped then
    rows = asEntries(rows)
    rows.fields = decodePlaces(rows.places, FIELD)
  else
    rows, put, changes = asPairs(rows), putFields, {added = {}, deleted = {}}
  end
  if rows.growth and not t.grouped and not t.drainCursor then
    put, t.bytes = replaceFields, t.bytes + rows.growth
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

-- writeRows is putRows with the index of an ordered table.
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

-- The rows that expire in one minute, their bucket, are in a list. Each element of that has some keys after
-- their lengths, or if the table is grouped, BY_PLACE and some places, which are a quarter of the size.
local BY_PLACE = '\255\255'
local LIST_ELEMENTS = pageSize / 512

-- listName pads the name in a paged table, whose index has the names in byte order.
local function listName(t, bucket)
  return string.format(t.paged and '%010d' or '%d', bucket)
end

-- pushExpiring adds to a bucket's list. When that is full it is given another name, and a new one is begun.
local function pushExpiring(t, bucket, elements)
  local lists, name = t.key .. ':expiry:', listName(t, bucket)
  local length = call('RPUSH', lists .. name, unpack(elements))
  if length == #elements and t.paged then
    changeIndex(t, 'due', {name}, true)
  elseif length == #elements then
    call('ZADD', t.key .. ':expiry', name, name)
  end
  if length >= LIST_ELEMENTS and t.paged and mayRunAll() then
    local suffix = now
    while call('EXISTS', lists .. name .. string.format('.%.0f', suffix)) == 1 do suffix = suffix + 1 end
    local full = name .. string.format('.%.0f', suffix)
    call('RENAME', lists .. name, lists .. full)
    changeIndex(t, 'due', {full}, true)
  end
end

local function packKeys(rows)
  local ELEMENT_SIZE = 2048
  local list, elements, element = rows.list, {}, ''
  for i = rows.offset + 1, rows.offset + rows.count * 2, 2 do
    element = element .. encode('>I2', #list[i]) .. list[i]
    if #element >= ELEMENT_SIZE then elements[#elements + 1], element = element, '' end
  end
  if element ~= '' then elements[#elements + 1] = element end
  return elements
end

-- writeRun writes one of a batch's runs of rows: see batch.lua.
local function writeRun(t, run)
  writeRows(t, run)
  if run.bucket > 0 then
    pushExpiring(t, run.bucket, t.grouped and {BY_PLACE .. placesOf(run)} or packKeys(asPairs(run)))
  end
  saveTable(t)
end

-- unlessMissing returns a script's reply, or an error if it has needed a page that has vanished.
local function unlessMissing(reply)
  return missingKeys[1] and redis.error_reply('VANISHED ' .. missingKeys[1]) or reply
end
