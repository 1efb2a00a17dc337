-- A table of format 1 is one hash, which may be far too large to split in one step. So it is renamed,
-- as 'records:old', and drained into pages a few rows at a time. Meanwhile a row that is not in its
-- page is looked for there, and one that is written is deleted there.
--
-- A replica of format 1 would not find what is in pages. So tables stay unpaged until no such replica
-- has written for an hour. The identity is then fenced: it is stored after FENCE, which to that release
-- is a later format, so it can neither open the state nor send a batch. A replica that has the state open
-- takes the fence for a loss, which is why the wait is so long: see docs/format.md.

local function fenceIdentity()
  local identity = call('HGET', keyspace .. 'meta', 'identity')
  if isFormat1(identity) then call('HSET', keyspace .. 'meta', 'identity', FENCE .. identity) end
end

-- isSharedWithFormat1 reports whether a replica of that format can still use the namespace.
local function isSharedWithFormat1()
  local isDirectory = string.sub(keyspace, -4) == '{_}:' -- which lists all handlers, whatever their release
  return isDirectory or isFormat1(call('HGET', keyspace .. 'meta', 'identity'))
end

-- mayPage fences the identity if that is due, and reports whether tables may be paged.
local function mayPage()
  if not isSharedWithFormat1() then return true end
  if format1MayBeRunning() or call('EXISTS', keyspace .. 'journal') == 1 then return false end
  fenceIdentity()
  return not isSharedWithFormat1()
end

-- drain moves about that many rows to their pages, or fewer if they are large.
local function drain(t, rows)
  local old, list, keys, bytes = t.key .. ':old', {}, {}, 0
  if not isIntact(t, old) then return end
  local seen = {} -- HSCAN can repeat a field
  for _ = 1, rows, 8 do
    local found
    t.drainCursor, found = scanHash(old, t.drainCursor, 8)
    for i = 1, #found, 2 do
      if not seen[found[i]] then
        seen[found[i]] = true
        keys[#keys + 1] = found[i]
        list[#keys * 2 - 1], list[#keys * 2] = found[i], found[i + 1]
        bytes = bytes + #found[i + 1]
      end
    end
    if t.drainCursor == '0' or bytes > pageSize then break end
  end
  callWithAll('HDEL', old, keys)
  if call('HLEN', old) == 1 then
    call('UNLINK', old)
    t.drainCursor = false
  end
  inRuns(putRows, t, list)
end

-- openForWriting returns a table, and first makes it a paged one if it may be.
-- The table meta never is, since it is small, and format 1 must find the fence there.
local function openForWriting(name, ordered, grouped)
  local t = openTable(name)
  if t.paged then
    fenceIdentity() -- in case it has been written again
    return t
  end
  t.ordered = ordered
  local exists = call('EXISTS', t.key) == 1
  local isBeingWalked = exists and call('EXISTS', keyspace .. 'journal') == 1
  if name == 'meta' or isBeingWalked or not mayRunAll() or not mayPage() then return t end

  if call('EXISTS', t.key .. ':1', t.key .. ':old', t.key .. ':order:pages', t.key .. ':due') > 0 then
    dropPages(t, countPages(t)) -- a reset by format 1 has left them
  end
  t.paged, t.grouped = true, grouped
  setParts(t, t.grouped and PARTS_PER_GROUPED_PAGE or 1)
  if exists then
    call('RENAME', t.key, t.key .. ':old')
    t.drainCursor = '0'
  end
  saveTable(t)
  if exists then markPage(t, t.key .. ':old') end
  return t
end

-- convertList moves part of an expiry list of format 1, and reports whether there was any.
local function convertList(t)
  local name = call('ZRANGE', t.key .. ':expiry', 0, 0)[1]
  if not name then return false end
  local list = listKey(t.key, name)
  local elements = call('LPOP', list, math.min(LIST_ELEMENTS, MAX_ROWS))
  if elements then pushExpiring(t, tonumber(name), elements) end
  if call('EXISTS', list) == 0 then call('ZREM', t.key .. ':expiry', name) end
  return true
end

-- convertTable does a few milliseconds of what is left to do for a table, and reports whether there was any.
local function convertTable(name)
  local ordered = keyExists(name .. ':order')
  local t = openForWriting(name, ordered, not ordered and keyExists(name .. ':expiry'))
  if not t.paged then return false end
  if t.drainCursor then
    drain(t, math.min(pageSize / 128, MAX_ROWS))
  elseif not splitIndexPage(t, 'order', t.key .. ':order') and not convertList(t) then
    return false
  end
  saveTable(t)
  tidyTable(name)
  return true
end
