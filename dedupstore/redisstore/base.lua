-- Every script that uses the libraries starts with this one, and its keys start
-- with those of keyspace.scriptKeys.

local call, encode, decode = redis.call, struct.pack, struct.unpack
local locksKey, lostKey, delegatedKey, intentsKey = unpack(KEYS, 1, 4)
local keyspace = string.sub(locksKey, 1, -#'locks' - 1)

-- pageSize is the bytes of an average page (see layout.lua). It follows every script's own arguments.
local pageSize = tonumber(table.remove(ARGV))

-- now is the server's time in microseconds, which a double holds exactly.
local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- MAX_UNPACK is how many values go to one command: unpack fails near 8000. It is
-- even, so that pairs stay whole.
local MAX_UNPACK = 2000
local MAX_ROWS = MAX_UNPACK / 2

-- callWithAll runs a command that returns a count, on a key, if there is one, and a list of any length.
local function callWithAll(command, key, list)
  local total = 0
  for from = 1, #list, MAX_UNPACK do
    local to = math.min(#list, from + MAX_UNPACK - 1)
    total = total + (key and call(command, key, unpack(list, from, to)) or call(command, unpack(list, from, to)))
  end
  return total
end

local GRANTED, INHERITED, BUSY, ABANDONED = 1, 2, 3, 4 -- storage.Status

-- inventory.lua says what the inventory is.
local INVENTORY_HEADER = '>dc1d' -- the last token, INVENTORY_MARK, and when format 1 last wrote
local INVENTORY_MARK = 'i'
local INVENTORY_NAMES_AT = 18

-- While locks are delegated (see delegation.lua), the empty field of the locks hash has
-- this value, and the inventory is in that of the delegated hash. The value is too short
-- for a token, so the batches of format 1, which cannot see those locks, fail unwritten.
local DELEGATED_MARK = 'd'

-- An identity of format 1 may be stored after FENCE: see convert.lua.
local FENCE = '\2\255paged\255'

local function isFormat1(identity)
  return identity and string.byte(identity) == 1
end

local function withoutFence(stored)
  return stored and string.sub(stored, 1, #FENCE) == FENCE and string.sub(stored, #FENCE + 1) or stored
end

-- intentFields names what the intents hash has for a token: its batch's intents, the
-- results of its claims, and how many of its locks are left.
local function intentFields(token)
  local prefix = encode('>d', token)
  return prefix .. 'notes', prefix .. 'results', prefix .. 'locks'
end

local KEPT_APART = '\255\255\255\255' -- see intents.lua; no lock has a name of that length

local function intentsKeyOf(token)
  return string.format('%s:%d', intentsKey, token)
end

-- grantFields names what the delegated hash has for a token: see delegation.lua.
local function grantFields(token)
  local prefix = encode('>d', token)
  return prefix .. 'names', prefix .. 'states', prefix .. 'expires'
end

-- serverInfo returns a section of INFO, or nil if the server refuses that.
local function serverInfo(section)
  local known, allowed = pcall(redis.acl_check_cmd, 'INFO', section)
  local info = known and allowed and redis.pcall('INFO', section)
  return type(info) == 'string' and info or nil
end
