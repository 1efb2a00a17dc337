-- A field for each lock is two fifths of what a message costs Redis. So a busy session
-- that has the handler to itself is delegated the locks: it tracks them in its own
-- memory (see delegation.go), and vouches that a batch releases only locks that it
-- holds, and claims only free ones. Redis then stores one list of locks for each batch.
--
-- Those lists are always complete. Any script that needs to see a delegated lock first
-- revokes the delegation, which writes them all to the locks hash. The session learns
-- of that from its next batch, and nothing depends on its being alive.
--
-- The delegated hash has these fields:
--   ''                 the inventory
--   'owner'            the token of the session's last batch, which its next must name
--   token .. 'names'   the names of the locks that a batch was granted
--   token .. 'states'  the state of each
--   token .. 'expires' the end of their lease

-- delegatedGrants returns a record for each batch that still has delegated locks.
local function delegatedGrants()
  local fields, grants = call('HGETALL', delegatedKey), {}
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    if string.sub(field, 9) == 'names' then
      local token = decode('>d', field)
      local _, statesField, expiresField = grantFields(token)
      grants[#grants + 1] = {
        token = token,
        expires = decode('>d', call('HGET', delegatedKey, expiresField)),
        packedNames = value,
        states = call('HGET', delegatedKey, statesField),
      }
    end
  end
  return grants
end

-- MAX_SEARCHED is how many locks are worth looking for with packedHas, which reads the whole list for each.
local MAX_SEARCHED = 4

-- packedHas never misses a name in a packed list. Rarely it finds one that is not there.
local function packedHas(packedNames, name)
  local length = string.char(#name % 256) -- its last byte only, since a search for zeros would stop at every name
  return string.find(packedNames, length .. name, 1, true) ~= nil
end

-- mayBeDelegated is a quick search for a few locks. It also finds some that have been released.
local function mayBeDelegated(names)
  local fields = call('HGETALL', delegatedKey)
  for _, name in ipairs(names) do
    for i = 2, #fields, 2 do
      if packedHas(fields[i], name) then return true end
    end
  end
  return false
end

local function beginDelegation()
  call('UNLINK', delegatedKey) -- in case it has outlived a locks hash that was deleted
  call('HSET', locksKey, '', DELEGATED_MARK)
  inventory.delegated = true
end

local function revokeDelegation()
  for _, grant in ipairs(delegatedGrants()) do
    local intents, _, counter = intentFields(grant.token)
    local hasIntents = call('HEXISTS', intentsKey, intents) == 1
    local states = grant.states
    if not hasIntents then -- it never had any, or their loss is being accepted
      states = string.gsub(states, string.char(HELD_WITH_INTENT), string.char(HELD))
    end
    local held = writeLocks(decodeNames(grant.packedNames, #states), states, grant.token, grant.expires)
    if hasIntents then call('HSET', intentsKey, counter, held) end
  end
  call('UNLINK', delegatedKey)
  inventory.delegated = false
  saveInventory()
end
