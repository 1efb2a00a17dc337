-- These delete a table's keys, even if some of those that lead to the others have vanished.

-- countPages finds how many pages a table has without its header, even if some have vanished.
local function countPages(t)
  local MAX_GAP = 32
  local count, page = t.pages, t.pages
  while page < count + MAX_GAP do
    if call('EXISTS', pageKey(t, page)) == 1 then count = page + 1 end
    page = page + 1
  end
  return count
end

-- dropIndex deletes all but the first page of an index.
local function dropIndex(t, name)
  local index, pages = t.key .. ':' .. name, {}
  local bounds = call('ZRANGE', index .. ':pages', 0, -1)
  for i = 2, #bounds do pages[i - 1] = indexPageKey(index, bounds[i]) end
  if #bounds == 0 then -- the directory may have vanished
    for number = 1, t[name] do pages[number] = index .. ':' .. number end
  end
  pages[#pages + 1] = index .. ':pages'
  callWithAll('UNLINK', nil, pages)
  t[name] = 0
end

-- dropLists deletes the expiry lists that a sorted set names, and the set.
local function dropLists(t, names)
  local keys = call('ZRANGE', names, 0, -1)
  for i = 1, #keys do keys[i] = listKey(t.key, keys[i]) end
  keys[#keys + 1] = names
  callWithAll('UNLINK', nil, keys)
end

-- dropPages deletes those of a table's keys that format 1 does not have.
local function dropPages(t, count)
  local keys = {t.key .. ':old'}
  for page = 1, count - 1 do keys[page + 1] = pageKey(t, page) end
  callWithAll('UNLINK', nil, keys)
  dropIndex(t, 'order')
  local index = t.key .. ':due'
  for _, bound in ipairs(call('ZRANGE', index .. ':pages', 1, -1)) do dropLists(t, indexPageKey(index, bound)) end
  dropLists(t, index)
  dropIndex(t, 'due')
end

-- dropTable deletes a table, which must then be opened again.
local function dropTable(name)
  local t = openTable(name)
  dropPages(t, t.paged and t.pages or countPages(t))
  dropLists(t, t.key .. ':expiry')
  call('UNLINK', t.key, t.key .. ':order')
  openTables[name] = nil
end

-- hasNoRows makes sure that a table is empty. Its count of rows is wrong if someone has put back an older page.
local function hasNoRows(t)
  for page = 0, t.pages - 1 do
    if call('HLEN', pageKey(t, page)) ~= 1 then return false end
  end
  return true
end

-- tidyTable follows a change to a table. It gives back the pages of one that is now empty.
local function tidyTable(name)
  local t = openTable(name)
  if t.paged and t.rows == 0 and not t.drainCursor and mayRunAll() and hasNoRows(t) then dropTable(name) end
  refreshInventory(name)
  if t.ordered then refreshInventory(name .. ':order') end
end
