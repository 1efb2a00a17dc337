-- A hot key sends one small batch after another, and each waits for the last. What such a
-- batch costs is the number of commands, and even of Lua functions that are defined. So the
-- script starts with a shorter way to do what the rest would, for the owner of a delegation
-- (see delegation.lua). If anything is unusual it writes nothing, and the rest takes over.

-- isPlainRun reports whether a run only replaces rows or adds marks, and so leaves the inventory, the
-- indexes and the pages as they are.
local function isPlainRun(run)
  local t = openTable(run.name)
  local isConverted = t.paged and not t.drainCursor or run.name == 'meta'
  if not (isConverted and hasCurrentSpans(t, run) and hasRoom(t, run.bytes)) then return false end
  if not t.grouped then return run.replaces end
  if run.deletes or not run.areEntries then return false end
  if run.bucket == 0 then return true end
  local listed = call('LLEN', listKey(t, listName(t, run.bucket)))
  return listed > 0 and listed < LIST_ELEMENTS
end

-- writePlainRun is a quicker writeRun.
local function writePlainRun(run)
  local t = openTable(run.name)
  if t.grouped then
    run.fields = decodePlaces(run.places, FIELD)
    putSpans(putGroups, t, run)
    if run.bucket > 0 then call('RPUSH', listKey(t, listName(t, run.bucket)), BY_PLACE .. run.places) end
  else
    t.bytes = t.bytes + run.bytes
    putSpans(replaceFields, t, run)
  end
  saveTable(t)
end

-- isPlainBatch reports whether the batch releases whole delegated grants, has plain runs, and claims with intents.
local function isPlainBatch()
  for _, group in ipairs(groups) do
    if group.action ~= RELEASE_DELEGATED or group.states ~= '' then return false end
  end
  for _, run in ipairs(runs) do
    if not isPlainRun(run) then return false end
  end
  return packedIntents ~= ''
end

-- checkFastPath returns the stored inventory if nothing is unusual.
local function checkFastPath()
  local storedInventory, owner = unpack(call('HMGET', delegatedKey, '', 'owner'))
  if owner ~= encode('>d', lastDelegated) or not isPlainBatch() then return nil end

  local keys, expectsIntents = {}, false
  for name in string.gmatch(string.sub(storedInventory, INVENTORY_NAMES_AT), '%S+') do
    keys[#keys + 1] = keyspace .. name
    expectsIntents = expectsIntents or name == 'notes'
  end

  local locks = call('HGETALL', locksKey)
  local lastReceipt = call('GET', receiptKey)
  local guard = call('HGET', keyspace .. guardTable, guardField)
  local isUsual = expectsIntents and
    #locks == 2 and locks[2] == DELEGATED_MARK and -- no other session has a lock
    lastReceipt and decode(RECEIPT, lastReceipt) < number and
    withoutFence(guard) == guardValue and not isFormat1(guard) and
    call('EXISTS', unpack(keys)) == #keys and
    call('EXISTS', lostKey, journalKey, replicationKey) == 0 and
    string.find(serverInfo('replication') or '', 'connected_slaves:0', 1, true) and
    mayRun('HSET', 'HDEL', 'SET', 'RPUSH', 'UNLINK') and mayKeepApart()
  return isUsual and storedInventory
end

local storedInventory = lastDelegated > 0 and checkFastPath()
if storedInventory then
  for _, run in ipairs(runs) do writePlainRun(run) end

  local token = math.max(now, decode('>d', storedInventory) + 1)
  local packedToken = encode('>d', token)
  local claimResults = string.rep(string.char(GRANTED), #claimSizes)
  local namesField, statesField, expiresField = grantFields(token)
  local intentsField, resultsField = intentFields(token)
  call('HSET', delegatedKey, '', packedToken .. string.sub(storedInventory, 9), 'owner', packedToken,
    namesField, packedClaimed, statesField, claimStates, expiresField, encode('>d', now + lease))
  call('HSET', intentsKey, intentsField, packedIntents, resultsField, claimResults)
  if packedIntents == KEPT_APART then call('RENAME', stagedKey, intentsKeyOf(token)) end
  for _, group in ipairs(groups) do
    call('HDEL', delegatedKey, grantFields(group.token))
    call('HDEL', intentsKey, intentFields(group.token))
    call('UNLINK', intentsKeyOf(group.token))
  end

  local receipt = encode(RECEIPT, number, token) .. commitResults .. claimResults
  call('SET', receiptKey, receipt, 'PX', sessionLife)
  return unlessMissing{'done', receipt, 0, 1}
end
