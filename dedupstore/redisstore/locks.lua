-- The locks hash has a field for each lock: the token that holds it, the end of its
-- lease, and an 'n' if it has an intent. The locks that one batch is granted share a
-- token, and their intents are stored together, until the last of them has gone.

local LOCK, LOCK_SIZE = '>dd', 16

-- A list of locks travels as a string of names, each after its length, with a
-- string that has one of these states for each.
local RELEASED, HELD, HELD_WITH_INTENT = 0, 1, 2

local function decodeNames(packed, count, from)
  local names = {decode('>' .. string.rep('I4c0', math.min(count, MAX_UNPACK)), packed, from or 1)}
  local position = table.remove(names)
  for i = #names + 1, count do
    names[i], position = decode('>I4c0', packed, position)
  end
  return names
end

-- readLocks returns the value of each named lock, or false.
local function readLocks(names)
  local values = call('HMGET', locksKey, unpack(names, 1, math.min(#names, MAX_UNPACK)))
  for i = #values + 1, #names do values[i] = call('HGET', locksKey, names[i]) end
  return values
end

local function noneIsHeld(values)
  for i = 1, #values do
    if values[i] then return false end
  end
  return true
end

-- writeLocks stores those of the locks that are held, and returns how many were new.
local function writeLocks(names, states, token, expires)
  local value = encode(LOCK, token, expires)
  local valueOf = {[HELD] = value, [HELD_WITH_INTENT] = value .. 'n'}
  local fields, count, byte = {}, 0, string.byte
  for i = 1, #names do
    local state = byte(states, i)
    if state ~= RELEASED then
      fields[count + 1] = names[i]
      fields[count + 2] = valueOf[state]
      count = count + 2
    end
  end
  return callWithAll('HSET', locksKey, fields)
end

-- countReleased deletes a token's intents if these were the last of its locks.
local function countReleased(token, count)
  local _, _, counter = intentFields(token)
  if call('HINCRBY', intentsKey, counter, '-' .. count) <= 0 then deleteIntents(token) end
end
