-- A hot key sends one small batch after another, and each waits for the last. What such a batch costs
-- is the number of commands, and of the Lua tables and functions that are made. So the script starts
-- with a shorter way to do what the rest would, for the owner of a delegation (see delegation.lua).
-- If anything is unusual it writes nothing, and the rest takes over. batch.lua says what a run is.

local headers = {} -- by table, of those that have been read

-- isPlainRun reports whether a run only replaces rows or adds marks, and so needs no change to the
-- inventory, an index or the layout. It also returns where the next run is.
local function isPlainRun(position)
  local name, _, bucket, deletes, _, areEntries, replaces, addedBytes, _, spans, parts, partsPerPage, after =
    decode(RUN, packedRuns, position)
  local key = keyspace .. name
  local header = deletes == 0 and areEntries + replaces > 0 and call('HGET', key, PAGE_MARK)
  if not header then return false end
  headers[name] = header

  local _, grouped, storedParts, _, bytes, _, _, drainCursor = decode(HEADER, header)
  local hasSameLayout = storedParts == parts and grouped == areEntries and (grouped == 1) == (partsPerPage > 1)
  local hasRoom = bytes + addedBytes <= capacityOf(storedParts, grouped == 1)
  if not (hasSameLayout and hasRoom) or drainCursor ~= '' then return false end
  for at = 1, #spans, SPAN_SIZE do
    local page = decode(SPAN, spans, at)
    if page > 0 and not call('HGET', pageKeyOf(key, page), PAGE_MARK) then return false end
  end
  if bucket == 0 then return true, after end
  local listed = call('LLEN', listKey(key, string.format(PAGED_LIST_NAME, bucket)))
  return listed > 0 and listed < LIST_ELEMENTS, after
end

-- writePlainRun is a quicker writeRun. It returns where the next run is, and its rows.
local function writePlainRun(position, offset)
  local name, _, bucket, _, count, areEntries, _, addedBytes, places, spans, _, _, after = decode(RUN, packedRuns, position)
  local key, addedRows = keyspace .. name, 0
  if areEntries == 1 then addedBytes = 0 end -- they are counted below
  for at = 1, #spans, SPAN_SIZE do
    local number, first, last = decode(SPAN, spans, at)
    local page = pageKeyOf(key, number)
    if areEntries == 0 then
      addedRows = addedRows + call('HSET', page, unpack(ARGV, offset + first * 2 - 1, offset + last * 2))
    else
      for n = first, last do
        local field = decode(FIELD, places, (n - 1) * PLACE_SIZE + 1)
        local before = call('HGET', page, field) or ''
        local group, added = putEntry(before, ARGV[offset + n])
        call('HSET', page, field, group)
        addedRows, addedBytes = addedRows + added, addedBytes + #group - #before
      end
    end
  end

  if bucket > 0 then call('RPUSH', listKey(key, string.format(PAGED_LIST_NAME, bucket)), BY_PLACE .. places) end
  if addedRows ~= 0 or addedBytes ~= 0 then
    local ordered, grouped, parts, rows, bytes, order, due = decode(HEADER, headers[name])
    headers[name] = encode(HEADER, ordered, grouped, parts, rows + addedRows, bytes + addedBytes, order, due, 0, '')
    call('HSET', key, PAGE_MARK, headers[name])
  end
  return after, offset + count * (2 - areEntries)
end

-- isPlainBatch reports whether a batch is small, releases whole delegated grants, has plain runs,
-- and claims with intents that are not kept apart.
local function isPlainBatch()
  local MAX_ARGUMENTS = 128 -- for more rows, the rest of the script is the quicker
  if #ARGV > MAX_ARGUMENTS or packedIntents == '' or packedIntents == KEPT_APART then return false end
  for _, group in ipairs(groups) do
    if group.action ~= RELEASE_DELEGATED or group.states ~= '' then return false end
  end
  local isPlain, position = true, 1
  while isPlain and position <= #packedRuns do isPlain, position = isPlainRun(position) end
  return isPlain
end

-- checkFastPath returns the stored inventory and the session's last receipt if nothing is unusual.
local function checkFastPath()
  local storedInventory, owner = unpack(call('HMGET', delegatedKey, '', 'owner'))
  if owner ~= encode('>d', lastDelegated) or not isPlainBatch() then return nil end

  local keys, expectsIntents = {}, false
  for name in string.gmatch(string.sub(storedInventory, INVENTORY_NAMES_AT), '%S+') do
    keys[#keys + 1] = keyspace .. name
    expectsIntents = expectsIntents or name == 'notes'
  end

  local unusualKeys = {lostKey, journalKey, replicationKey}
  for _, group in ipairs(groups) do table.insert(unusualKeys, intentsKeyOf(group.token)) end

  local locks = call('HGETALL', locksKey)
  local lastReceipt = call('GET', receiptKey)
  local guard = call('HGET', keyspace .. guardTable, guardField)
  local isUsual = expectsIntents and
    #locks == 2 and locks[2] == DELEGATED_MARK and -- no other session has a lock
    lastReceipt and decode(RECEIPT, lastReceipt) < number and
    withoutFence(guard) == guardValue and not isFormat1(guard) and
    call('EXISTS', unpack(keys)) == #keys and
    call('EXISTS', unpack(unusualKeys)) == 0 and
    string.find(serverInfo('replication') or '', 'connected_slaves:0', 1, true) and
    mayRun('HDEL', 'SET', 'RPUSH') -- and HSET, which fails before anything is written
  return isUsual and storedInventory, lastReceipt
end

local storedInventory, lastReceipt
if lastDelegated > 0 then storedInventory, lastReceipt = checkFastPath() end
if storedInventory then
  local position, offset = 1, ROWS_OFFSET
  while position <= #packedRuns do position, offset = writePlainRun(position, offset) end

  local token = math.max(now, decode('>d', storedInventory) + 1)
  local packedToken = encode('>d', token)
  local claimResults = string.rep(string.char(GRANTED), #claimSizes)
  local namesField, statesField, expiresField = grantFields(token)
  local intentsField, resultsField = intentFields(token)
  call('HSET', delegatedKey, '', packedToken .. string.sub(storedInventory, 9), 'owner', packedToken,
    namesField, packedClaimed, statesField, claimStates, expiresField, encode('>d', now + lease))
  call('HSET', intentsKey, intentsField, packedIntents, resultsField, claimResults)
  for _, group in ipairs(groups) do
    call('HDEL', delegatedKey, grantFields(group.token))
    call('HDEL', intentsKey, intentFields(group.token))
  end

  local receipt = encode(RECEIPT, number, token) .. commitResults .. claimResults
  call('SET', receiptKey, receipt, 'PX', sessionLife)
  return {'done', receipt, 0, 1, lastReceipt}
end
