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
      local group, addedRows = putEntry(list[at + 1], rows.list[rows.offset + n])
      t.rows, t.bytes = t.rows + addedRows, t.bytes + #group - #list[at + 1]
      list[at + 1] = group
    end
    saveGroups(page, list, length)
  end
end
