-- A table that someone has deleted, or that Redis has evicted, looks like an
-- empty one. So every script that writes keeps an inventory of the keys that
-- should exist, and a key that is missing is a loss.
--
-- The inventory follows the last token, in the empty field of the locks hash. A
-- replica of format 1 keeps no inventory, but each of its batches overwrites that
-- part of the field with spaces, and the inventory is then taken afresh.
--
-- The keys are named without their keyspace. The expiry index is left out, since
-- it holds no state.

local INVENTORY_HEADER, INVENTORY_MARK = '>dc1d', 'i' -- the last token, the mark, and when format 1 last wrote

-- The tables of format 1, and whether each has a sorted set beside its hash.
local FORMAT_1_TABLES = {
  marks = false, data = false, cursors = false, holders = false, tombstones = false,
  records = true, cases = true, queue = true, announcements = true, emitted = true, results = true,
  agenda = true, activity = true, history = true, repairs = true, snapshots = true, members = true,
}

-- Format 1 sweeps these outside any batch. A replica that sweeps also sends a
-- batch every few seconds, so an hour after the last there is none left.
local SWEPT_TABLES, FORMAT_1_LINGERS = {marks = true, results = true, activity = true}, 3600 * 1000000

local Inventory = {}
Inventory.__index = Inventory

function Inventory:exists(name) return redis.call('EXISTS', self.space .. name) == 1 end

-- refresh records whether a key exists now.
function Inventory:refresh(name) self.expected[name] = self:exists(name) or nil end

-- nameOf returns the name of a key, or nil if it is not one to keep track of.
function Inventory:nameOf(key)
  local name = string.sub(key, #self.space + 1)
  if not string.find(name, ':expiry', 1, true) then return name end
end

function Inventory:survey()
  self:refresh('notes')
  for name, ordered in pairs(FORMAT_1_TABLES) do
    self:refresh(name)
    if ordered and (self.expected[name] or self:exists(name .. ':order')) then
      self.expected[name], self.expected[name .. ':order'] = true, true -- neither exists without the other
    end
  end
end

-- openInventory takes the key of the locks, and the time in microseconds.
local function openInventory(locks, now)
  local self = setmetatable({locks = locks, space = string.sub(locks, 1, -#'locks' - 1), now = now}, Inventory)
  self.expected, self.token, self.format1At = {}, 0, 0
  self.identity = redis.call('HGET', self.space .. 'meta', 'identity')
  self.stored = redis.call('HGET', locks, '')

  local mark, namesAt
  if self.stored then
    self.token, mark, self.format1At, namesAt = struct.unpack(INVENTORY_HEADER, self.stored)
    if mark ~= INVENTORY_MARK then self.format1At = now end
  end
  if mark == INVENTORY_MARK and self.identity then
    for name in string.gmatch(string.sub(self.stored, namesAt), '%S+') do self.expected[name] = true end
  else
    self:survey() -- without an identity, format 1 may have reset the handler
  end
  return self
end

function Inventory:mayHaveBeenSwept(name)
  local rows = string.match(name, '^[^:]*')
  return SWEPT_TABLES[rows] and self.now - self.format1At < FORMAT_1_LINGERS
    and not self:exists(rows) and not self:exists(rows .. ':order')
end

-- lost returns the names of the keys that have vanished. A namespace with no
-- identity has nothing to lose.
function Inventory:lost()
  if not self.identity then return {} end
  local missing, keys = {locks = not self.stored or nil}, {}
  for name in string.gmatch(redis.call('HGET', self.space .. 'lost', self.identity) or '', '%S+') do missing[name] = true end

  for name in pairs(self.expected) do keys[#keys + 1] = self.space .. name end
  if #keys > 0 and redis.call('EXISTS', unpack(keys)) < #keys then
    for name in pairs(self.expected) do
      if self:mayHaveBeenSwept(name) then
        self.expected[name] = nil
      elseif not self:exists(name) then
        missing[name] = true
      end
    end
  end

  local names = {}
  for name in pairs(missing) do names[#names + 1] = name end
  table.sort(names)
  return names
end

-- recordLost is lost, and also stores the names, so that the loss stands
-- whatever is written afterwards.
function Inventory:recordLost()
  local names = self:lost()
  if #names > 0 then redis.call('HSET', self.space .. 'lost', self.identity, table.concat(names, ' ')) end
  return names
end

-- lossReply returns the error reply for some lost keys, or nil for none.
function Inventory:lossReply(names)
  if #names == 0 then return nil end
  return redis.error_reply('VANISHED ' .. self.space .. table.concat(names, ', ' .. self.space))
end

-- save pads the field so that Redis does not pack the locks into a list, which
-- it would have to search on every access.
function Inventory:save()
  local names = {}
  for name in pairs(self.expected) do names[#names + 1] = name end
  local header = struct.pack(INVENTORY_HEADER, self.token, INVENTORY_MARK, self.format1At)
  redis.call('HSET', self.locks, '', header .. table.concat(names, ' ') .. string.rep(' ', 120))
end
