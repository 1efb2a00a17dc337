-- These add to the expiry lists of layout.lua. The index 'due' names a paged table's
-- lists, and the sorted set 'expiry' those of an unpaged one.

-- pushExpiring adds to a bucket's list. When that is full it is given another name, and a new one is begun.
local function pushExpiring(t, bucket, elements)
  local name = string.format(t.paged and PAGED_LIST_NAME or '%d', bucket)
  local length = call('RPUSH', listKey(t.key, name), unpack(elements))
  local isNew = length == #elements
  if isNew and t.paged then
    changeIndex(t, 'due', {name}, true)
  elseif isNew then
    call('ZADD', t.key .. ':expiry', name, name)
  end
  if length >= LIST_ELEMENTS and t.paged and mayRunAll() then
    local suffix = now
    while call('EXISTS', listKey(t.key, name .. string.format('.%.0f', suffix))) == 1 do suffix = suffix + 1 end
    local full = name .. string.format('.%.0f', suffix)
    call('RENAME', listKey(t.key, name), listKey(t.key, full))
    changeIndex(t, 'due', {full}, true)
  end
end

-- packKeys returns the elements that list some rows by their keys.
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
