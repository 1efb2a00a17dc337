-- These write the groups of layout.lua.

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

-- putGroups is putFields for a grouped table. Its rows must be entries.
local putGroups
do
  -- In a large table nearly every row has a page to itself, so calls share these.
  local list, positionOf = {}, {} -- for saveGroups, and where in that a field's group was last put
  function putGroups(t, page, rows, first, last)
    local fields, entries, offset, deletes = rows.fields, rows.list, rows.offset, rows.deletes
    local find, sub = string.find, string.sub
    local length, addedRows, addedBytes = 0, 0, 0
    local stored = call('HMGET', page, PAGE_MARK, unpack(fields, first, last))
    if not stored[1] then missingKeys[#missingKeys + 1] = page end
    for n = first, last do
      local field, entry, before = fields[n], entries[offset + n], stored[n - first + 2] or ''
      local at = positionOf[field]
      if at and at <= length and list[at - 1] == field then
        before = list[at]
      else
        length = length + 2
        at = length
        list[at - 1], positionOf[field] = field, at
      end
      local mayHaveKey = before ~= '' and find(before, sub(entry, 1, 5), 1, true) -- its hash and its key's length
      local group, added
      if deletes or mayHaveKey then group, added = putEntry(before, entry) else group, added = before .. entry, 1 end
      list[at], addedRows, addedBytes = group, addedRows + added, addedBytes + #group - #before
    end
    t.rows, t.bytes = t.rows + addedRows, t.bytes + addedBytes
    if deletes then saveGroups(page, list, length) else call('HSET', page, unpack(list, 1, length)) end
  end
end
