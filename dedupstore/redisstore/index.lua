-- An index is a set of strings in byte order. A table has up to two: 'order' has its rows' keys,
-- and 'due' names its expiry lists.
--
-- An index starts as one sorted set, 'records:order'. When a page of it is full, its last members
-- go to a new one, such as 'records:order:1'. The sorted set 'records:order:pages' is then a directory:
-- it has the lower bound of each page. A bound ends in the number of its page, and that of the first is empty.
-- Any page but the first is taken out of the directory when it is emptied.

local INDEX_PAGE_MEMBERS = pageSize / 128
local INDEX_SPLIT_MEMBERS = INDEX_PAGE_MEMBERS / 4

local function indexPageKey(index, bound)
  return bound == '' and index or index .. ':' .. decode('>I4', bound, #bound - 3)
end

-- noteMissingIndex ignores the index of expiry lists, which holds no state.
local function noteMissingIndex(name, key)
  if name == 'order' then missingKeys[#missingKeys + 1] = key end
end

-- lastBound returns the greatest bound up to a limit, which is written as ZRANGE takes it.
local function lastBound(t, name, limit)
  if t[name] == 0 then return '' end
  local directory = t.key .. ':' .. name .. ':pages'
  local bound = call('ZRANGE', directory, limit, '-', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
  if not bound then noteMissingIndex(name, directory) end
  return bound or ''
end

-- splitIndexPage reports whether the page was full, and has been made smaller.
local function splitIndexPage(t, name, page)
  if not t.paged or call('ZLEXCOUNT', page, '-', '+') <= INDEX_PAGE_MEMBERS or not mayRunAll() then return false end
  local index, number = t.key .. ':' .. name, t[name] + 1
  while call('EXISTS', index .. ':' .. number) == 1 do number = number + 1 end
  local rank = -INDEX_SPLIT_MEMBERS - 1
  local bound = call('ZRANGE', page, rank, rank)[1] .. encode('>I4', number)
  local members, scored = call('ZRANGE', page, '[' .. bound, '+', 'BYLEX'), {}
  if #members == 0 then return false end
  for i, member in ipairs(members) do scored[i * 2 - 1], scored[i * 2] = '0', member end
  callWithAll('ZADD', index .. ':' .. number, scored)
  callWithAll('ZREM', page, members)
  call('ZADD', index .. ':pages', '0', '', '0', bound)
  t[name] = number
  return true
end

-- changeIndex adds or removes up to MAX_ROWS members.
local function changeIndex(t, name, members, adds)
  if #members == 0 then return end
  local index, missingBefore, byBound = t.key .. ':' .. name, #missingKeys, {}
  for _, member in ipairs(members) do
    local bound = lastBound(t, name, '[' .. member)
    if #missingKeys > missingBefore then return end
    local arguments = byBound[bound] or {}
    if adds then arguments[#arguments + 1] = '0' end -- equal scores order members by their bytes
    arguments[#arguments + 1] = member
    byBound[bound] = arguments
  end

  for bound, arguments in pairs(byBound) do
    local page = indexPageKey(index, bound)
    if name == 'order' and bound ~= '' and call('EXISTS', page) == 0 then
      noteMissingIndex(name, page) -- writing to it would hide the loss
    elseif adds then
      call('ZADD', page, unpack(arguments))
      for _ = 1, #arguments / 2, INDEX_SPLIT_MEMBERS do
        if not splitIndexPage(t, name, page) then break end
      end
    else
      call('ZREM', page, unpack(arguments))
      if bound ~= '' and call('EXISTS', page) == 0 then call('ZREM', index .. ':pages', bound) end
    end
  end
end
