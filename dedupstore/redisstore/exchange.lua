#!lua
-- The line above makes Redis refuse the whole script when it cannot take
-- writes, instead of failing halfway through.
--
-- These are the commits and claims of storage.Driver.Exchange; exchange.go
-- lays out the arguments. Only locks are understood here. Rows are written by
-- commands that arrive ready-made, each for many rows, because whatever Lua
-- does for each row costs more than Redis itself does.

local locks, _, notes, receipt, guardTable, journal, replication = unpack(KEYS, 1, 7)
local number, lease, sessionLife = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local guardKey, guardValue = ARGV[4], ARGV[5]
local commitResults = ARGV[6] -- kept in the receipt
local groups = ARGV[7]        -- the commits' locks: a token, how many, and whether to renew them
local claimShapes = ARGV[8]   -- for each claim: its number of locks, and whether it has a note
local claimTerms = ARGV[9]    -- for each claim, the token that it may inherit from
local claimNotes = ARGV[10]   -- all the notes, stored as they are, or nothing
local writes = ARGV[11]       -- for each command: its name, its key, and its number of arguments
local at = 12                 -- the groups' locks, the commands' arguments and the claims' locks follow

local GRANTED, INHERITED, BUSY, ABANDONED = 1, 2, 3, 4
local CHUNK = 2000 -- unpack fails near 8000 values
local LOCK, GROUP, COMMAND, RECEIPT = '>dd', '>dI2B', '>BI2I2', '>dd'
local NAMES = {'HSET', 'HDEL', 'ZADD', 'ZREM', 'RPUSH'}
local encode, decode, call, argv = struct.pack, struct.unpack, redis.call, ARGV

local refusal = refusalOf{'time', 'exists', 'get', 'set', 'hdel', 'hget', 'hincrby', 'hmget', 'hset', 'hsetnx', 'rpush', 'zadd', 'zrem'}
if refusal then return refusal end

if guardValue ~= '' and call('HGET', guardTable, guardKey) ~= guardValue then
  return {'emptied'}
end

local now = microseconds()
local inventory = openInventory(locks, now)
local loss = inventory:lossReply(inventory:recordLost())
if loss then return loss end

local replicas = replicasToAwait(replication, now, sessionLife)

local last = call('GET', receipt)
if last then
  local lastNumber = decode(RECEIPT, last)
  if lastNumber > number then return {'superseded'} end
  if lastNumber == number then return {'done', last, replicas} end
end

-- If any lock is lost nothing happens, and the caller sends the batch again
-- without the commits concerned. That is rare, and keeps the usual case flat.
local checked, lost = {}, {}
for from = 1, #groups, 11 do
  local token, count, renew = decode(GROUP, groups, from)
  local values, held = call('HMGET', locks, unpack(argv, at, at + count - 1)), nil
  for i = 1, count do
    local value = values[i]
    if value ~= held then
      if value and decode('>d', value) == token then held = value else lost[#lost + 1] = at + i - 13 end
    end
  end
  checked[#checked + 1] = {token = token, first = at, last = at + count - 1, renew = renew == 1}
  at = at + count
end
if #lost > 0 then return {'lost', lost} end

-- Following the clock keeps tokens rising even if the store is replaced.
local token = math.max(now, inventory.token + 1)
inventory.token = token

-- A batch's notes are stored together, with the results of its claims, until
-- the last of its locks has gone.
local function noteFields(holder)
  local name = encode('>d', holder)
  return name .. 'notes', name .. 'results', name .. 'locks'
end

local function forget(holder, count)
  local text, results, counter = noteFields(holder)
  if call('HINCRBY', notes, counter, -count) <= 0 then call('HDEL', notes, text, results, counter) end
end

local function setLocks(fields)
  local added = 0
  for from = 1, #fields, CHUNK do
    added = added + call('HSET', locks, unpack(fields, from, math.min(#fields, from + CHUNK - 1)))
  end
  return added
end

for _, group in ipairs(checked) do -- renewals come first
  if group.renew then
    local fields = {}
    for i = group.first, group.last do
      local flag = string.sub(call('HGET', locks, argv[i]), 17)
      fields[#fields + 1] = argv[i]
      fields[#fields + 1] = encode(LOCK, group.token, now + lease) .. flag
    end
    setLocks(fields)
  else
    local released = call('HDEL', locks, unpack(argv, group.first, group.last))
    if released > 0 then forget(group.token, released) end
  end
end

local journalled, ARGS_PER_ROW = #writes > 0 and call('EXISTS', journal) == 1, {2, 1} -- see walk.go
for from = 1, #writes, 5 do
  local name, key, count = decode(COMMAND, writes, from)
  if journalled and ARGS_PER_ROW[name] then
    for i = at, at + count - 1, ARGS_PER_ROW[name] do
      call('HSETNX', journal, KEYS[key] .. '\0' .. argv[i], call('HGET', KEYS[key], argv[i]) or '')
    end
  end
  call(NAMES[name], KEYS[key], unpack(argv, at, at + count - 1))
  at = at + count
  local written = inventory:nameOf(KEYS[key])
  if written then inventory:refresh(written) end
end

local current = {}
for from = at, #argv, CHUNK do
  local values = call('HMGET', locks, unpack(argv, from, math.min(#argv, from + CHUNK - 1)))
  if from == at then current = values else
    for i = 1, #values do current[from - at + i] = values[i] end
  end
end

-- A lock is its token, the end of its lease, and an 'n' if it has a note.
local bare = encode(LOCK, token, now + lease)
local noted, byte = bare .. 'n', string.byte
local claims, before, abandoned = #claimShapes / 2, at - 1, {}

-- Usually every lock is free, and none is asked for twice.
local function grantAll()
  for i = 1, #current do
    if current[i] then return false end
  end
  local fields, n, from = {}, 0, at
  for c = 2, #claimShapes, 2 do
    local size, hasNote = byte(claimShapes, c - 1, c)
    local value = hasNote == 1 and noted or bare
    for i = from, from + size - 1 do
      fields[n + 1], fields[n + 2] = argv[i], value
      n, value = n + 2, bare
    end
    from = from + size
  end
  if setLocks(fields) == #current then return true end
  for i = at, #argv do call('HDEL', locks, argv[i]) end
  return false
end

local function grantEach()
  local taken, fields, results, first, n = {}, {}, {}, 1, 0
  for c = 1, claims do
    local size, hasNote = byte(claimShapes, c * 2 - 1, c * 2)
    local status, final = GRANTED, first + size - 1
    for i = first, final do
      local value = current[i]
      if taken[argv[before + i]] or (value and decode('>d', value, 9) > now) then status = BUSY end
    end

    local left = current[first]
    if status == GRANTED and left and #left > 16 then
      local holder = decode('>d', left)
      status = holder == decode('>d', claimTerms, c * 8 - 7) and INHERITED or ABANDONED
      if status == ABANDONED then abandoned[#abandoned + 1] = {c - 1, holder} end
    end

    if status <= INHERITED then
      local value = hasNote == 1 and noted or bare
      for i = first, final do
        local name = argv[before + i]
        if current[i] then forget(decode('>d', current[i]), 1) end
        taken[name] = true
        fields[n + 1], fields[n + 2] = name, value
        n, value = n + 2, bare
      end
    end
    results[c], first = status, final + 1
  end
  setLocks(fields)
  local packed = ''
  for from = 1, claims, CHUNK do
    packed = packed .. string.char(unpack(results, from, math.min(claims, from + CHUNK - 1)))
  end
  return packed, n / 2
end

local claimResults, granted = string.rep(string.char(GRANTED), claims), #current
if not grantAll() then claimResults, granted = grantEach() end
if granted > 0 and claimNotes ~= '' then
  local text, resultsField, counter = noteFields(token)
  call('HSET', notes, text, claimNotes, resultsField, claimResults, counter, granted)
end

inventory:refresh('notes')
inventory:save()

local saved = encode(RECEIPT, number, token) .. commitResults .. claimResults
call('SET', receipt, saved, 'PX', sessionLife)
return {'done', saved, replicas, abandoned}
