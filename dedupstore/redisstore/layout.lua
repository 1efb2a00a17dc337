-- Redis moves a key in one piece, and cannot move a large one at all. So a table is kept in pages,
-- which are hashes: 'records', 'records:1', 'records:2' and so on. The hash of a row's key says which
-- page has it, by linear hashing: as the table grows, the pages are split in turn, one at a time.
-- The script that writes also does the splitting, so no one ever sees a split half done.
--
-- Each page has the field PAGE_MARK, by which an empty page is told from one that has vanished. In the
-- first page its value is the table's header. In the others it is the table's layout when that page was last
-- split, from which a reader can tell which rows the page has.
--
-- A table with no header is 'unpaged': it is one hash of any size, as in format 1. See convert.lua.

local PAGE_MARK = '\0\255page\255\0'
local LAYOUT = '>BBI4'                 -- ordered, grouped, parts
local HEADER = LAYOUT .. 'ddI4I4Bc0'   -- and then rows, bytes, order, due, drainCursor: see pages.lua

-- What linear hashing counts and splits are parts. A part is a page, except in a grouped table (see below).
local PARTS_PER_GROUPED_PAGE, GROUPS_PER_PART = 32, 1024

local function pageKeyOf(tableKey, page)
  return page == 0 and tableKey or string.format('%s:%d', tableKey, page)
end

-- capacityOf returns how many bytes a table can have before it must be split.
local function capacityOf(parts, isGrouped)
  if isGrouped then return parts * pageSize / 11 end -- which gives a group three usual marks
  if parts == 1 then return pageSize * 4 end         -- as for a queue, which will soon be empty again
  return parts * pageSize
end

-- A field of a hash costs Redis more than a whole mark does. So a table of marks is 'grouped': each field of a
-- page has the three or so rows that placeOf gives it, one after another. The fields of a page are in 32 parts,
-- which are split one at a time, since such a page has too many rows to split in one step.

local ENTRY = '>I3I2I4' -- a row's hash and the lengths of its key and value, which follow

-- putEntry returns a group with an entry in place of any that has its key, and how many rows that adds.
-- An entry with no value only deletes.
local function putEntry(group, entry)
  local hash, keyLength, valueLength, keyAt = decode(ENTRY, entry)
  local position, removed = 1, 0
  while position <= #group do
    local oldHash, oldKeyLength, oldValueLength, oldKeyAt = decode(ENTRY, group, position)
    local after = oldKeyAt + oldKeyLength + oldValueLength
    local hasSameKey = oldHash == hash and
      string.sub(group, oldKeyAt, oldKeyAt + oldKeyLength - 1) == string.sub(entry, keyAt, keyAt + keyLength - 1)
    if hasSameKey then
      group, removed = string.sub(group, 1, position - 1) .. string.sub(group, after), 1
      break
    end
    position = after
  end
  if valueLength == 0 then return group, -removed end
  return group .. entry, 1 - removed
end

-- A row's place is three bytes of hash that choose its page, and then the field of its group.
local PLACE_SIZE, HASH, FIELD = 5, 'I3xx', 'xxxc2'

-- Rows are sorted by page to be written. A span is a page's number, and those of the first and last rows that it gets.
local SPAN, SPAN_SIZE = '>I3I2I2', 7

-- An expiry list names the rows that began to age in one minute, which is their bucket (see expiry.go). Each element
-- has some keys after their lengths, or if the table is grouped, BY_PLACE and some places, which are smaller.

local BY_PLACE = '\255\255'
local LIST_ELEMENTS = pageSize / 512
local PAGED_LIST_NAME = '%010d' -- of a bucket; padded, since an index has the names in byte order

local function listKey(tableKey, name)
  return tableKey .. ':expiry:' .. name
end
