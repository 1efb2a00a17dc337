#!lua
-- The line above makes Redis refuse the whole script when it cannot take
-- writes, instead of failing halfway through.
--
-- These are the commits and claims of storage.Driver.Exchange. batch.lua has the
-- arguments, and fastpath.lua may have answered already.

-- runs has the batch's rows, each run of them as rows.lua describes it.
local runs = {}
do
  local position, offset = 1, ROWS_OFFSET
  while position <= #packedRuns do
    local name, ordered, bucket, deletes, count, areEntries, replaces, bytes, places, spans, parts, partsPerPage, after =
      decode(RUN, packedRuns, position)
    runs[#runs + 1] = {
      name = name, ordered = ordered == 1, bucket = bucket, list = ARGV, offset = offset, count = count,
      areEntries = areEntries == 1, deletes = deletes == 1, replaces = replaces == 1, bytes = bytes,
      places = places, spans = spans, parts = parts, partsPerPage = partsPerPage,
    }
    position, offset = after, offset + count * (2 - areEntries)
  end
end

local function mayWrite(isJournalled)
  local check = redis.acl_check_cmd
  local allowed = mayRun('HSET', 'SET') and (#groups + #claimSizes == 0 or mayRun('HDEL', 'HINCRBY', 'HMGET', 'UNLINK'))
  if #runs > 0 then
    allowed = allowed and mayRun('HDEL', 'HMGET', 'RPUSH', 'ZADD', 'ZLEXCOUNT', 'ZRANGE', 'ZREM') and
      check('HSTRLEN', locksKey, '')
  end
  if isJournalled then allowed = allowed and mayRun('HSETNX') end
  if inventory.delegated or lastDelegated ~= NOT_VOUCHED then
    allowed = allowed and mayRun('UNLINK') and check('HEXISTS', locksKey, '') and
      check('HLEN', locksKey) and check('HGETALL', locksKey)
  end
  return allowed and (packedIntents ~= KEPT_APART or check('RENAME', locksKey, locksKey))
end

-- isOwner reports whether this session has the delegation and knows its state, or may be given it.
local function isOwner()
  if lastDelegated == NOT_VOUCHED or format1MayBeRunning() then return false end
  if not inventory.delegated then return lastDelegated == 0 end
  return call('HGET', delegatedKey, 'owner') == encode('>d', lastDelegated)
end

-- mayNeedDelegatedLocks lets a small batch, such as a checkpoint, pass without revoking the delegation.
local function mayNeedDelegatedLocks()
  local count = #claimStates
  for _, group in ipairs(groups) do count = count + group.count end
  return count > MAX_SEARCHED or count > 0 and mayBeDelegated(decodeNames(packedClaimed .. packedCommitted, count))
end

-- findLostLocks returns the places, from zero, of the commits' locks that their token no longer holds.
local function findLostLocks(owner)
  local lost, before = {}, 0
  for _, group in ipairs(groups) do
    if not (owner and group.action == RELEASE_DELEGATED) then
      group.names = decodeNames(packedCommitted, group.count, group.namesAt)
      group.values = readLocks(group.names)
      local lastHeld -- most values are equal, and comparing is quicker than decoding
      for i, value in ipairs(group.values) do
        if value == lastHeld or value and decode('>d', value) == group.token then
          lastHeld = value
        else
          lost[#lost + 1] = before + i - 1
        end
      end
    end
    before = before + group.count
  end
  return lost
end

local function commitLocks(group, owner)
  if group.action == RENEW then
    local renewed, fields = encode(LOCK, group.token, now + lease), {}
    for i, name in ipairs(group.names) do
      fields[i * 2 - 1] = name
      fields[i * 2] = renewed .. string.sub(group.values[i], LOCK_SIZE + 1)
    end
    callWithAll('HSET', locksKey, fields)
  elseif group.action == RELEASE or not owner then
    countReleased(group.token, callWithAll('HDEL', locksKey, group.names))
  elseif group.states == '' then
    call('HDEL', delegatedKey, grantFields(group.token))
    deleteIntents(group.token)
  else
    local _, statesField = grantFields(group.token)
    call('HSET', delegatedKey, statesField, group.states)
  end
end

local function writeRuns(isJournalled)
  for _, run in ipairs(runs) do
    local t = openForWriting(run.name, run.ordered, run.areEntries)
    if isJournalled then journalRun(t, run) end
    writeRun(t, run)
    if t.drainCursor and mayRunAll() then drain(t, 16) end -- which is all of a small table
    tidyTable(run.name)
  end
end

-- claimAll grants the usual batch, in which every lock is free and none is asked for twice.
local function claimAll(names, values, token)
  if not noneIsHeld(values) then return false end
  if writeLocks(names, claimStates, token, now + lease) == #names then return true end
  callWithAll('HDEL', locksKey, names)
  return false
end

-- claimEach returns the claims' results, the number of locks granted, and the
-- claims that found an abandoned intent, each with the token that left it.
local function claimEach(names, values, token)
  local results, abandoned, taken, states = {}, {}, {}, {}
  local first = 1
  for claim = 1, #claimSizes do
    local last = first + string.byte(claimSizes, claim) - 1
    local status = GRANTED
    for i = first, last do
      if taken[names[i]] or values[i] and decode('>d', values[i], 9) > now then status = BUSY end
    end
    if status == GRANTED and values[first] and #values[first] > LOCK_SIZE then
      local holder = decode('>d', values[first])
      if claimInherits ~= '' and holder == decode('>d', claimInherits, claim * 8 - 7) then
        status = INHERITED
      else
        status = ABANDONED
        abandoned[#abandoned + 1] = {claim - 1, holder}
      end
    end

    if status <= INHERITED then
      for i = first, last do
        if values[i] then countReleased(decode('>d', values[i]), 1) end
        taken[names[i]] = true
      end
      states[claim] = string.sub(claimStates, first, last)
    else
      states[claim] = string.rep(string.char(RELEASED), last - first + 1)
    end
    results[claim] = string.char(status)
    first = last + 1
  end
  writeLocks(names, table.concat(states), token, now + lease)
  local granted = 0
  for _ in pairs(taken) do granted = granted + 1 end
  return table.concat(results), granted, abandoned
end

-- claimsMayBeInLocksHash spares a lookup for each claimed lock when the hash has only a few, such as a checkpoint's.
local function claimsMayBeInLocksHash()
  local count = call('HLEN', locksKey) - 1 -- beside the empty field
  if count > MAX_SEARCHED then return not noneIsHeld(readLocks(decodeNames(packedClaimed, #claimStates))) end
  local fields = count > 0 and call('HGETALL', locksKey) or {}
  for i = 1, #fields, 2 do
    if fields[i] ~= '' and packedHas(packedClaimed, fields[i]) then return true end
  end
  return false
end

-- claimDelegated grants all of the claims, unless the locks hash has one of their locks.
local function claimDelegated(token)
  if claimsMayBeInLocksHash() then return false end
  if not inventory.delegated then beginDelegation() end
  local namesField, statesField, expiresField = grantFields(token)
  call('HSET', delegatedKey, namesField, packedClaimed, statesField, claimStates, expiresField, encode('>d', now + lease))
  return true
end

-- claim returns what claimEach does.
local function claim(token, owner)
  local allGranted = string.rep(string.char(GRANTED), #claimSizes)
  if #claimSizes == 0 or owner and claimDelegated(token) then return allGranted, #claimStates end
  if owner and inventory.delegated then revokeDelegation() end
  local names = decodeNames(packedClaimed, #claimStates)
  local values = readLocks(names)
  if claimAll(names, values, token) then return allGranted, #names end
  return claimEach(names, values, token)
end

-- carryOut writes the batch, and returns the script's reply.
local function carryOut(owner, isJournalled, replicas, lastReceipt)
  -- Following the clock keeps tokens rising even if the store is replaced.
  local token = math.max(now, inventory.token + 1)
  inventory.token = token

  for _, group in ipairs(groups) do commitLocks(group, owner) end
  writeRuns(isJournalled)
  local claimResults, granted, abandoned = claim(token, owner)

  if granted > 0 and packedIntents ~= '' then
    local intents, results, counter = intentFields(token)
    if packedIntents == KEPT_APART and mayPage() then
      call('RENAME', stagedKey, intentsKeyOf(token))
    elseif packedIntents == KEPT_APART then
      packedIntents = call('GET', stagedKey) -- format 1 would not find them
    end
    call('HSET', intentsKey, intents, packedIntents, results, claimResults, counter, granted)
    inventory.expected.notes = true
  elseif inventory.expected.notes then
    refreshInventory('notes')
  end

  local stillOwner = owner and inventory.delegated
  if stillOwner and #claimSizes == 0 and call('HLEN', delegatedKey) <= 2 then -- no grant is left
    revokeDelegation()
    stillOwner = false
  end
  if stillOwner then call('HSET', delegatedKey, 'owner', encode('>d', token)) end
  saveInventory()

  local receipt = encode(RECEIPT, number, token) .. commitResults .. claimResults
  call('SET', receiptKey, receipt, 'PX', sessionLife)
  return unlessMissing{'done', receipt, replicas, stillOwner and 1 or 0, lastReceipt or '', abandoned}
end

-- First come the checks, after any of which the batch may be turned away.

openInventory()
if guardValue ~= '' then
  local isIdentity = guardField == 'identity' and guardTable == 'meta' -- which has just been read
  local guard = isIdentity and inventory.identity or readRow(openTable(guardTable), guardField)
  if guard ~= guardValue then return unlessMissing{'emptied'} end
end
local vanished = recordLostKeys()
if vanished then return lossReply(vanished) end

local isJournalled = #runs > 0 and call('EXISTS', journalKey) == 1
if not mayWrite(isJournalled) then return redis.error_reply('NOPERM the batch needs a denied command') end

local replicas = replicasToAwait(replicationKey, sessionLife)
local lastReceipt = call('GET', receiptKey)
if lastReceipt then
  local lastNumber = decode(RECEIPT, lastReceipt)
  if lastNumber > number then return {'superseded'} end
  if lastNumber == number then return {'done', lastReceipt, replicas} end
end

local owner = isOwner()
if inventory.delegated and not owner and mayNeedDelegatedLocks() then revokeDelegation() end

-- If any lock is lost nothing happens, and the caller sends the batch again
-- without the commits concerned. That is rare, and keeps the usual case flat.
local lost = findLostLocks(owner)
if #lost > 0 then return {'lost', lost} end

return carryOut(owner, isJournalled, replicas, lastReceipt)
