-- An expiry list names the rows that began to age in one minute, which is their bucket (see expiry.go). Each element
-- has some keys after their lengths, or if the table is grouped, BY_PLACE and some places, which are smaller.
-- The index 'due' names a paged table's lists, and the sorted set 'expiry' those of an unpaged one.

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
  local isNew = length == #elements
  if isNew and t.paged then
    changeIndex(t, 'due', {name}, true)
  elseif isNew then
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
