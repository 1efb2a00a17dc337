-- Redis keeps the writes of a script that fails halfway, so a script first makes
-- sure that it may run all of its commands.

local DATA_COMMANDS = 'exists pexpire unlink rename get set hdel hexists hget hgetall hincrby hkeys hlen hmget ' ..
  'hscan hset hsetnx hstrlen llen lpop rpush zadd zlexcount zrange zrem'

-- refusalOf returns an error reply if the user may not run one of the named
-- commands, or the server lacks one.
local function refusalOf(names)
  local ARGUMENT_COUNTS = { -- of those that do not take two
    multi = 0, exec = 0, time = 0, exists = 1, unlink = 1, get = 1, hgetall = 1, hkeys = 1, hlen = 1, llen = 1,
    lpop = 1, hincrby = 3, hset = 3, hsetnx = 3, zadd = 3, zlexcount = 3, zrange = 3,
  }
  local arguments, denied = {KEYS[1], KEYS[1], '0'}, {}
  for name in string.gmatch(names, '%S+') do
    local known, allowed = pcall(redis.acl_check_cmd, name, unpack(arguments, 1, ARGUMENT_COUNTS[name] or 2))
    if not (known and allowed) then denied[#denied + 1] = '+' .. name end
  end
  if #denied == 0 then return nil end
  table.sort(denied)
  return redis.error_reply('NOPERM Lastword needs permissions that this user lacks: ' .. table.concat(denied, ' '))
end

-- mayRunAll is asked before a split or other such work, which can be put off. That
-- spares the usual batch from asking about the commands that it does not need.
local mayRunAll
do
  local allowed
  function mayRunAll()
    if allowed == nil then allowed = not refusalOf(DATA_COMMANDS) end
    return allowed
  end
end
