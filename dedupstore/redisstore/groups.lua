-- A field of a hash costs Redis more than a whole mark does. So a table of marks is 'grouped': each field of a
-- page has the three or so rows that placeOf gives it, one after another. The fields of a page are in 32 parts,
-- which are split one at a time, since such a page has too many rows to split in one step.

local ENTRY = '>I3I2I4' -- a row's hash and the lengths of its key and value, which follow

-- putEntry returns a group with an entry in place of any that has its key. An entry with no value only deletes.
local function putEntry(t, group, entry)
  local hash, keyLength, valueLength, keyAt = decode(ENTRY, entry)
  local position = 1
  while position <= #group do
    local oldHash, oldKeyLength, oldValueLength, oldKeyAt = decode(ENTRY, group, position)
    local after = oldKeyAt + oldKeyLength + oldValueLength
    local hasSameKey = oldHash == hash and
      string.sub(group, oldKeyAt, oldKeyAt + oldKeyLength - 1) == string.sub(entry, keyAt, keyAt + keyLength - 1)
    if hasSameKey then
      t.rows, t.bytes = t.rows - 1, t.bytes - (after - position)
      group = string.sub(group, 1, position - 1) .. string.sub(group, after)
      break
    end
    position = after
  end
  if valueLength == 0 then return group end
  t.rows, t.bytes = t.rows + 1, t.bytes + #entry
  return group .. entry
end

-- saveGroups takes a list of that length, with fields and their groups in turn, and overwrites the list.
local function saveGroups(page, list, length)
  local kept = 0
  for i = 1, length, 2 do
    if list[i + 1] == '' then
      call('HDEL', page, list[i])
    else
      list[kept + 1], list[kept + 2] = list[i], list[i + 1]
      kept = kept + 2
    end
  end
  if kept > 0 then call('HSET', page, unpack(list, 1, kept)) end
end

-- putGroups is putFields for a grouped table. Its rows are entries, and rows.fields has the FIELD of each.
local putGroups
do
  -- In a large table nearly every row has a page to itself, so calls share these.
  local list, positionOf = {}, {} -- for saveGroups, and where in that a field was last put
  function putGroups(t, page, rows, first, last)
    local fields, length = rows.fields, 0
    local stored = call('HMGET', page, PAGE_MARK, unpack(fields, first, last))
    if not stored[1] then missingKeys[#missingKeys + 1] = page end
    for n = first, last do
      local field = fields[n]
      local at = positionOf[field]
      if not (at and at < length and list[at] == field) then
        at, length = length + 1, length + 2
        list[at], list[at + 1], positionOf[field] = field, stored[n - first + 2] or '', at
      end
      list[at + 1] = putEntry(t, list[at + 1], rows.list[rows.offset + n])
    end
    saveGroups(page, list, length)
  end
end
