#!lua
-- The line above makes Redis refuse the whole script when it cannot take
-- writes, instead of failing halfway through.
--
-- This is storage.Driver.Exchange; exchange.go lays out the arguments. Only
-- the locks are understood here. Rows are written and read by commands that
-- arrive ready-made, each for many rows, because a call costs more than a row.

local locks, notes, receipt, guardTable = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local number, lease, sessionLife = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3]
local guardKey, guardValue = ARGV[4], ARGV[5]
local commitResults = ARGV[6] -- kept in the receipt
local holders = ARGV[7]       -- a token for each lock to check, renewals first
local renewals = tonumber(ARGV[8])
local claims = ARGV[9]        -- for each claim, its number of locks and the token to inherit from
local writes, reads = ARGV[10], ARGV[11]

local GRANTED, INHERITED, BUSY, ABANDONED = 1, 2, 3, 4
local CHUNK = 2000 -- unpack fails near 8000 values
local LOCK, CLAIM, COMMAND, RECEIPT = '>dd', '>Bd', '>BI2I2', '>dd'
local NAMES = {'HSET', 'HDEL', 'HMGET', 'ZADD', 'ZREM', 'RPUSH'}
local decode, call = struct.unpack, redis.call

local checked, claimCount, claimed = #holders / 8, #claims / 9, 0
for at = 1, #claims, 9 do claimed = claimed + string.byte(claims, at) end
local checkedAt = 12
local claimedAt = checkedAt + checked
local notesAt = claimedAt + claimed
local writesAt = notesAt + claimCount

local function getLocks(from, count)
  if count == 0 then return {} end
  local found = call('HMGET', locks, unpack(ARGV, from, from + math.min(count, CHUNK) - 1))
  for done = CHUNK, count - 1, CHUNK do
    local more = call('HMGET', locks, unpack(ARGV, from + done, from + math.min(count, done + CHUNK) - 1))
    for i = 1, #more do found[done + i] = more[i] end
  end
  return found
end

local function setFields(key, fields)
  for from = 1, #fields, CHUNK do
    call('HSET', key, unpack(fields, from, math.min(#fields, from + CHUNK - 1)))
  end
end

local function run(commands, from)
  local replies = {}
  for at = 1, #commands, 5 do
    local name, key, count = decode(COMMAND, commands, at)
    replies[#replies + 1] = call(NAMES[name], KEYS[key], unpack(ARGV, from, from + count - 1))
    from = from + count
  end
  return replies
end

local readsAt = writesAt
for at = 1, #writes, 5 do readsAt = readsAt + select(3, decode(COMMAND, writes, at)) end

if guardValue ~= '' and call('HGET', guardTable, guardKey) ~= guardValue then
  return {'emptied'}
end

local last = call('GET', receipt)
if last then
  local lastNumber = decode(RECEIPT, last)
  if lastNumber > number then return {'superseded'} end
  if lastNumber == number then return {'done', last, {}, run(reads, readsAt)} end
end

-- If any lock is lost nothing happens, and the caller sends the batch again
-- without the commits concerned. That is rare, and keeps the usual case flat.
local current, lost = getLocks(checkedAt, checked), {}
for i = 1, checked do
  if not current[i] or decode('>d', current[i]) ~= decode('>d', holders, i * 8 - 7) then
    lost[#lost + 1] = i - 1
  end
end
if #lost > 0 then return {'lost', lost} end

-- Times are microseconds, which a double holds exactly. Following the clock
-- keeps tokens rising even if the store is replaced. The last one is kept
-- among the locks, and padded so that Redis does not pack that hash into a
-- list, which it would have to search on every access.
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]
local previous = call('HGET', locks, '')
local token = math.max(now, previous and decode('>d', previous) + 1 or 0)
local fields = {'', struct.pack('>d', token) .. string.rep(' ', 120)}

for i = 1, renewals do
  fields[i * 2 + 1] = ARGV[checkedAt + i - 1]
  fields[i * 2 + 2] = struct.pack(LOCK, decode('>d', current[i]), now + lease)
end
setFields(locks, fields)
run(writes, writesAt)

local mine = struct.pack(LOCK, token, now + lease)
local taken, results, abandoned, noteFields = {}, {}, {}, {}
local first, granted, noted = 1, 0, 0
current, fields = getLocks(claimedAt, claimed), {}
for c = 1, claimCount do
  local count, inherit = decode(CLAIM, claims, c * 9 - 8)
  local name, status = ARGV[claimedAt + first - 1], GRANTED
  for i = first, first + count - 1 do
    if taken[ARGV[claimedAt + i - 1]] or (current[i] and decode('>d', current[i], 9) > now) then
      status = BUSY
      break
    end
  end

  local note = status == GRANTED and current[first] and call('HGET', notes, name)
  if note then
    local holder = decode('>d', current[first])
    status = holder == inherit and INHERITED or ABANDONED
    if status == ABANDONED then abandoned[#abandoned + 1] = {c - 1, holder, note} end
  end

  if status <= INHERITED then
    for i = first, first + count - 1 do
      local lock = ARGV[claimedAt + i - 1]
      taken[lock] = true
      fields[granted + 1], fields[granted + 2], granted = lock, mine, granted + 2
    end
    note = ARGV[notesAt + c - 1]
    if note ~= '' then
      noteFields[noted + 1], noteFields[noted + 2], noted = name, note, noted + 2
    end
  end
  results[c], first = status, first + count
end
setFields(locks, fields)
setFields(notes, noteFields)

local saved = struct.pack(RECEIPT, number, token) .. commitResults
for from = 1, claimCount, CHUNK do
  saved = saved .. string.char(unpack(results, from, math.min(claimCount, from + CHUNK - 1)))
end
call('SET', receipt, saved, 'PX', sessionLife)
return {'done', saved, abandoned, run(reads, readsAt)}
