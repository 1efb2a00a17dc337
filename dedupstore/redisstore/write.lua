-- These write rows of any kind, which are described as rows.lua says.

-- appendEntries appends the keys and values of a group's rows to a list.
local function appendEntries(list, group)
  local position = 1
  while position <= #group do
    local _, keyLength, valueLength, keyAt = decode(ENTRY, group, position)
    position = keyAt + keyLength + valueLength
    list[#list + 1] = string.sub(group, keyAt, keyAt + keyLength - 1)
    list[#list + 1] = string.sub(group, keyAt + keyLength, position - 1)
  end
  return list
end

-- asPairs returns the rows as keys and values.
local function asPairs(rows)
  if not rows.areEntries then return rows end
  local list = {}
  for n = 1, rows.count do appendEntries(list, rows.list[rows.offset + n]) end
  return {list = list, offset = 0, count = rows.count, deletes = rows.deletes, places = rows.places}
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

-- overheadOf returns about what Redis needs for a row beyond its value, in a hash and in any index.
local function overheadOf(t, key)
  return #key + 80 + (t.ordered and #key + 96 or 0)
end

-- storedLengths returns the lengths of the values that a span of rows is to replace, which are zero for new rows.
local function storedLengths(page, rows, first, last)
  local lengths, keys = {}, {}
  for n = first, last do keys[#keys + 1] = rows.list[rows.offset + n * 2 - 1] end
  if rows.deletes then -- these probably exist, and may be large
    for i, key in ipairs(keys) do lengths[i] = call('HSTRLEN', page, key) end
  else
    for i, value in ipairs(call('HMGET', page, unpack(keys))) do lengths[i] = value and #value or 0 end
  end
  return lengths
end

-- putFields writes a span of rows to their page. It appends their keys to changes.added or changes.deleted.
local function putFields(t, page, rows, first, last, changes)
  isIntact(t, page)
  local list, added, deleted = rows.list, changes.added, changes.deleted
  local sets, count, firstDeleted, bytes = {}, 0, #deleted + 1, 0
  for i, before in ipairs(storedLengths(page, rows, first, last)) do
    local at = rows.offset + (first + i - 1) * 2
    local key, value = list[at - 1], list[at]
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
local function replaceFields(t, page, rows, first, last, changes)
  local from, to = rows.offset + first * 2 - 1, rows.offset + last * 2
  local added = call('HSET', page, unpack(rows.list, from, to))
  if added == 0 then return end

  -- They have been lost since they were read.
  isIntact(t, page)
  t.rows = t.rows + added
  for i = from, to, 2 do table.insert(changes.added, rows.list[i]) end
end

-- putRows writes rows, and leaves the index and the header to its caller. Unless the table is
-- grouped, it returns the keys that were added and those that were to be deleted.
local function putRows(t, rows)
  if t.paged then grow(t, rows.bytes) end -- first, so that these rows need not be moved
  if t.grouped then
    local entries = asEntries(rows)
    entries.fields = decodePlaces(entries.places, FIELD)
    return putSpans(putGroups, t, withSpans(t, entries))
  end
  local put, changes = putFields, {added = {}, deleted = {}}
  if rows.replaces and not t.drainCursor then
    put = replaceFields
    t.bytes = t.bytes + rows.bytes
  end
  putSpans(put, t, withSpans(t, asPairs(rows)), changes)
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
