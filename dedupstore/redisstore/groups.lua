-- A field of a hash costs Redis more than a whole mark does. So a table of marks is 'grouped': each field of a
-- page has the three or so rows that placeOf gives it, one after another. The fields of a page are in 32 parts,
-- which are split one at a time, since such a page has too many rows to split in one step.

local ENTRY = '>I3I2I4' -- a row's hash and the lengths of its key and value, which follow

-- partition returns a group without the rows that isChosen picks, a group of those, and their number.
-- isChosen is given a row's hash, the group, and where in that the row's key and value start.
local function partition(group, isChosen)
  local rest, chosen, count, position = '', '', 0, 1
  while position <= #group do
    local hash, keyLength, valueLength, keyAt = decode(ENTRY, group, position)
    local last = keyAt + keyLength + valueLength - 1
    if isChosen(hash, group, keyAt, keyAt + keyLength) then
      chosen = chosen .. string.sub(group, position, last)
      count = count + 1
    else
      rest = rest .. string.sub(group, position, last)
    end
    position = last + 1
  end
  return rest, chosen, count
end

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

-- saveGroups takes a map from fields to groups.
local function saveGroups(page, groups)
  local sets, deletes, count = {}, {}, 0
  for field, group in pairs(groups) do
    if group == '' then
      deletes[#deletes + 1] = field
    else
      sets[count + 1], sets[count + 2] = field, group
      count = count + 2
    end
  end
  if count > 0 then call('HSET', page, unpack(sets)) end
  if #deletes > 0 then call('HDEL', page, unpack(deletes)) end
end

-- deleteFromGroup returns what is left of a group.
local function deleteFromGroup(t, group, isChosen)
  local rest, deleted, count = partition(group, isChosen)
  t.rows, t.bytes = t.rows - count, t.bytes - #deleted
  return rest
end

-- putGroups is putFields for a grouped table, whose rows come as entries.
local function putGroups(t, page, rows, chosen)
  local list, offset, fields, count = rows.list, rows.offset, rows.fields, rows.count
  if chosen then
    fields, count = {}, #chosen
    for n = 1, count do fields[n] = rows.fields[chosen[n]] end
  end
  local stored = call('HMGET', page, PAGE_MARK, unpack(fields, 1, count))
  if not stored[1] then missingKeys[#missingKeys + 1] = page end

  local groups, sets, bytes, find, sub = {}, {}, 0, string.find, string.sub
  for n = 1, count do
    local field, entry = fields[n], list[offset + (chosen and chosen[n] or n)]
    local group = groups[field] or stored[n + 1] or ''
    if group ~= '' and find(group, sub(entry, 1, 5), 1, true) then -- its hash and its key's length
      local key = appendEntries({}, entry)[1]
      local function hasKey(_, text, keyAt, valueAt) return sub(text, keyAt, valueAt - 1) == key end
      group = deleteFromGroup(t, group, hasKey)
    end
    local isDelete = rows.deletes and select(3, decode(ENTRY, entry)) == 0 -- the length of its value
    if not isDelete then
      group = group .. entry
      bytes = bytes + #entry
      t.rows = t.rows + 1
    end
    groups[field] = group
    sets[n * 2 - 1], sets[n * 2] = field, group -- if a field comes twice, the later has both rows
  end
  t.bytes = t.bytes + bytes
  if rows.deletes then saveGroups(page, groups) else call('HSET', page, unpack(sets)) end
end

-- splitGroups is splitFields for a grouped table.
local function splitGroups(from, to, part, modulus)
  local function moves(hash) return hash % modulus == part end
  local fields, left, moved = {}, {}, {}
  for n = 1, GROUPS_PER_PART do fields[n] = encode('>I2', part % PARTS_PER_GROUPED_PAGE * GROUPS_PER_PART + n - 1) end
  for n, group in ipairs(call('HMGET', from, unpack(fields))) do
    local rest, chosen, count = partition(group or '', moves)
    if count > 0 then left[fields[n]], moved[fields[n]] = rest, chosen end
  end
  saveGroups(to, moved)
  saveGroups(from, left)
end
