-- An expiry list names the rows that began to age in one minute, which is their bucket (see expiry.go). Each element
-- has some keys after their lengths, or if the table is grouped, BY_PLACE and some places, which are smaller.
-- The index 'due' names a paged table's lists, and the sorted set 'expiry' those of an unpaged one.

local BY_PLACE = '\255\255'
local LIST_ELEMENTS = pageSize / 512

-- listName pads the name in a paged table, whose index has the names in byte order.
local function listName(t, bucket)
  return string.format(t.paged and '%010d' or '%d', bucket)
end

local function listKey(t, name)
  return t.key .. ':expiry:' .. name
end
