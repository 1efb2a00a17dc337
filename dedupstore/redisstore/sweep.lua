#!lua flags=allow-oom
-- Deletes rows that the earliest expiry list has, if that is due, and goes on converting the tables
-- of format 1. It returns whether it did either. It may run when Redis is full, since it frees memory.

local name, ordered, dueBefore, limit = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3]), tonumber(ARGV[4])

local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end

if keyExists('journal') then return 0 end -- a walk needs the rows
if keyExists('journal:1') then dropTable('journal') end

openInventory()
local vanished = recordLostKeys()
if vanished then return lossReply(vanished) end

-- A row that was written again since it was listed starts with another bucket, and stays.

local function sweepKeys(t, packed, prefix)
  local list, position, count = {}, 1, 0
  while position <= #packed do
    local key
    key, position = decode('>I2c0', packed, position)
    count = count + 1
    if string.sub(readRow(t, key) or '', 1, #prefix) == prefix then
      list[#list + 1] = key
      list[#list + 1] = ''
    end
  end
  inRuns(writeRows, t, list)
  return count
end

local function sweepPlaces(t, packed, prefix)
  local function isDue(_, group, valueAt) return string.sub(group, valueAt, valueAt + #prefix - 1) == prefix end
  local allFields = decodePlaces(packed, FIELD)
  for number, chosen in pairs(t.grouped and byPage(t, packed) or {}) do
    local page, fields, seen, list = pageKey(t, number), {}, {}, {}
    for n, i in ipairs(chosen) do fields[n] = allFields[i] end
    for n, group in ipairs(call('HMGET', page, unpack(fields))) do
      if group and not seen[fields[n]] then
        local rest, deleted, count = partition(group, isDue)
        t.rows, t.bytes = t.rows - count, t.bytes - #deleted
        seen[fields[n]] = true
        list[#list + 1] = fields[n]
        list[#list + 1] = rest
      end
    end
    saveGroups(page, list, #list)
  end
  return #packed / PLACE_SIZE
end

-- sweepList reports whether a list was due. Once it is empty, forget is called.
local function sweepList(t, list, forget)
  local bucket = list and tonumber(string.match(list, '^%d+'))
  if not bucket or bucket >= dueBefore then return false end
  local key, prefix = listKey(t.key, list), encode('>I4', bucket)
  while limit > 0 do
    local packed = call('LPOP', key)
    if not packed then break end
    if string.sub(packed, 1, #BY_PLACE) == BY_PLACE then
      limit = limit - sweepPlaces(t, string.sub(packed, #BY_PLACE + 1), prefix)
    else
      limit = limit - sweepKeys(t, packed, prefix)
    end
  end
  if call('EXISTS', key) == 0 then forget() end
  saveTable(t)
  tidyTable(name)
  return true
end

local function sweep()
  local t = openTable(name)
  t.ordered = ordered
  local oldList = call('ZRANGE', t.key .. ':expiry', 0, 0)[1]
  if sweepList(t, oldList, function() call('ZREM', t.key .. ':expiry', oldList) end) then return true end

  local list
  eachIndexPage(t, 'due', '[', '+', false, function(page)
    list = call('ZRANGE', page, 0, 0)[1]
    return list ~= nil
  end)
  return sweepList(t, list, function() changeIndex(t, 'due', {list}, false) end)
end

local function convert()
  for _, expected in ipairs(expectedTables()) do
    if convertTable(expected) then return true end
  end
  return false
end

local swept, converted = sweep(), convert()
if not (swept or converted) then return unlessMissing(0) end
saveInventory()
return unlessMissing(1)
