-- A table that someone has deleted, or that Redis has evicted, looks like an
-- empty one. So every script that writes keeps an inventory of the keys that
-- should exist, and a key that is missing is a loss.
--
-- The inventory follows the last token, in the empty field of the locks hash. A
-- replica of format 1 keeps no inventory, but each of its batches overwrites that
-- part of the field with spaces, and the inventory is then taken afresh.
--
-- The keys are named without their keyspace. Of a table or an index it has only the first page,
-- which leads to the others (see layout.lua). The expiry lists are left out, since they hold no state.

local inventory = {
  stored = false,    -- the field, as it was found
  identity = false,  -- the handler's, if it has state
  delegated = false, -- whether locks are delegated
  token = 0,         -- the last one
  format1At = 0,     -- when a batch of format 1 was last noticed
  expected = {},     -- the set of names
}

local function keyExists(name)
  return call('EXISTS', keyspace .. name) == 1
end

-- refreshInventory records whether a key exists now.
local function refreshInventory(name)
  inventory.expected[name] = keyExists(name) or nil
end

-- takeInventory looks for every table that a handler can have.
local function takeInventory()
  local function expectRows(name)
    local hasLostFirstPage = inventory.identity and not inventory.stored and keyExists(name .. ':1')
    inventory.expected[name] = keyExists(name) or hasLostFirstPage or nil
  end
  for name in string.gmatch('notes marks data cursors holders tombstones', '%S+') do expectRows(name) end
  local orderedTables = 'records cases queue announcements emitted results agenda activity ' ..
    'history repairs snapshots members changes waiting'
  for name in string.gmatch(orderedTables, '%S+') do
    if keyExists(name) or keyExists(name .. ':order') then -- neither exists without the other,
      inventory.expected[name] = true
      inventory.expected[name .. ':order'] = true
      if keyExists(name .. ':order:pages') then refreshInventory(name .. ':order') end -- unless it has later pages
    end
  end
end

-- expectedTables returns the sorted names of the tables in the inventory.
local function expectedTables()
  local names = {}
  for name in pairs(inventory.expected) do
    if name ~= 'notes' and not string.find(name, ':') then names[#names + 1] = name end
  end
  table.sort(names)
  return names
end

local function openInventory()
  inventory.identity = withoutFence(call('HGET', keyspace .. 'meta', 'identity'))
  local stored = call('HGET', locksKey, '')
  if stored == DELEGATED_MARK then
    inventory.delegated = true
    stored = call('HGET', delegatedKey, '')
  end
  inventory.stored = stored

  local mark
  if stored then
    inventory.token, mark, inventory.format1At = decode(INVENTORY_HEADER, stored)
    if mark ~= INVENTORY_MARK then inventory.format1At = now end
  end
  if mark == INVENTORY_MARK and inventory.identity then
    local expected = inventory.expected
    for name in string.gmatch(string.sub(stored, INVENTORY_NAMES_AT), '%S+') do expected[name] = true end
  else
    takeInventory() -- without an identity, format 1 may have reset the handler
  end
end

-- A replica of format 1 sends a batch every few seconds, so an hour after the last
-- there is none left.
local function format1MayBeRunning()
  return now - inventory.format1At < 3600 * 1000000
end

-- mayHaveBeenSwept allows for format 1, which sweeps some tables outside any batch.
local function mayHaveBeenSwept(name)
  local rows = string.match(name, '^[^:]*')
  local isSwept = rows == 'marks' or rows == 'results' or rows == 'activity'
  return isSwept and format1MayBeRunning() and not keyExists(rows) and not keyExists(rows .. ':order') and
    not keyExists(rows .. ':1') and not keyExists(rows .. ':old')
end

-- lostKeys returns the sorted names of the keys that have vanished, or nil if none
-- has. A namespace with no identity has nothing to lose.
local function lostKeys()
  if not inventory.identity then return nil end
  local keys = {}
  for name in pairs(inventory.expected) do keys[#keys + 1] = keyspace .. name end
  local allExist = #keys == 0 or call('EXISTS', unpack(keys)) == #keys
  local recorded = call('HGET', lostKey, inventory.identity)
  if allExist and inventory.stored and not recorded then return nil end

  local missing = {}
  if not inventory.stored then missing[inventory.delegated and 'delegated' or 'locks'] = true end
  for name in string.gmatch(recorded or '', '%S+') do missing[name] = true end
  for name in pairs(inventory.expected) do
    if mayHaveBeenSwept(name) then
      inventory.expected[name] = nil
    elseif not keyExists(name) then
      missing[name] = true
    end
  end

  local names = {}
  for name in pairs(missing) do names[#names + 1] = name end
  table.sort(names)
  return #names > 0 and names or nil
end

-- recordLostKeys is lostKeys, and also stores the names, so that the loss stands
-- whatever is written afterwards.
local function recordLostKeys()
  local names = lostKeys()
  if names then call('HSET', lostKey, inventory.identity, table.concat(names, ' ')) end
  return names
end

local function lossReply(names)
  return redis.error_reply('VANISHED ' .. keyspace .. table.concat(names, ', ' .. keyspace))
end

-- saveInventory pads the field so that Redis does not pack the locks into a list,
-- which it would have to search on every access.
local function saveInventory()
  local names = {}
  for name in pairs(inventory.expected) do names[#names + 1] = name end
  local header = encode(INVENTORY_HEADER, inventory.token, INVENTORY_MARK, inventory.format1At)
  local padding = '                                                '
  call('HSET', inventory.delegated and delegatedKey or locksKey, '', header .. table.concat(names, ' ') .. padding)
end
