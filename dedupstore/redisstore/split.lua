-- These split a table's pages as it grows: see layout.lua.

-- isRowField tells the store's own fields from rows' keys, which escapeKey in pages.go keeps apart from them.
local function isRowField(field)
  return string.sub(field, 1, #PAGE_MARK) ~= PAGE_MARK or string.byte(field, #PAGE_MARK + 1) == 0
end

-- markPage does nothing to the first page, whose header saveTable writes.
local function markPage(t, key)
  if key == t.key then return end
  call('HSET', key, PAGE_MARK, encode(LAYOUT, t.ordered and 1 or 0, t.grouped and 1 or 0, t.parts))
end

-- splitFields moves to a new page the rows that belong to its part.
local function splitFields(from, to, part, modulus)
  local moved, keys = {}, {}
  for _, key in ipairs(call('HKEYS', from)) do
    if tonumber(string.sub(redis.sha1hex(key), 1, 6), 16) % modulus == part and isRowField(key) then
      keys[#keys + 1] = key
      moved[#keys * 2 - 1], moved[#keys * 2] = key, call('HGET', from, key)
    end
  end
  callWithAll('HSET', to, moved)
  callWithAll('HDEL', from, keys)
end

-- partition returns a group without the rows that isChosen picks, a group of those, and their number.
-- isChosen is given a row's hash, the group, and where in that the row's value starts.
local function partition(group, isChosen)
  local rest, chosen, count = '', '', 0
  local position, from, wasChosen = 1, 1, false -- neighbours that go the same way are copied together
  while position <= #group do
    local hash, keyLength, valueLength, keyAt = decode(ENTRY, group, position)
    local chooses = isChosen(hash, group, keyAt + keyLength)
    if chooses ~= wasChosen then
      local neighbours = string.sub(group, from, position - 1)
      if wasChosen then chosen = chosen .. neighbours else rest = rest .. neighbours end
      from, wasChosen = position, chooses
    end
    if chooses then count = count + 1 end
    position = keyAt + keyLength + valueLength
  end
  if wasChosen then return rest, chosen .. string.sub(group, from), count end
  return rest .. string.sub(group, from), chosen, count
end

-- splitGroups is splitFields for a grouped table.
local function splitGroups(from, to, part, modulus)
  local function moves(hash) return hash % modulus == part end
  local fields, left, moved, length = {}, {}, {}, 0
  for n = 1, GROUPS_PER_PART do fields[n] = encode('>I2', part % PARTS_PER_GROUPED_PAGE * GROUPS_PER_PART + n - 1) end
  for n, group in ipairs(call('HMGET', from, unpack(fields))) do
    local rest, chosen, count = partition(group or '', moves)
    if count > 0 then
      left[length + 1], left[length + 2] = fields[n], rest
      moved[length + 1], moved[length + 2] = fields[n], chosen
      length = length + 2
    end
  end
  saveGroups(to, moved, length)
  saveGroups(from, left, length)
end

-- grow adds parts until there is room for that many more bytes.
local function grow(t, bytes)
  local MAX_PARTS = 2 ^ 24 -- a hash has 24 bits
  while t.bytes + bytes > capacityOf(t.parts, t.grouped) and t.parts < MAX_PARTS and mayRunAll() do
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
