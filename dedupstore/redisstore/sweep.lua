#!lua flags=allow-oom
-- Deletes rows that one bucket of the expiry index lists. It may run when
-- Redis is full, since it only frees memory.

local locks, _, rows, order, buckets, bucket, journal = unpack(KEYS)
local bucketName, prefix, limit = ARGV[1], ARGV[2], tonumber(ARGV[3])

local refusal = refusalOf{'time', 'exists', 'hdel', 'hget', 'hmget', 'hset', 'lpop', 'zrem'}
if refusal then return refusal end

if redis.call('EXISTS', journal) == 1 then return 0 end -- a walk needs the rows

local inventory = openInventory(locks, microseconds())
local loss = inventory:lossReply(inventory:recordLost())
if loss then return loss end

while limit > 0 do
  local packed = redis.call('LPOP', bucket)
  if not packed then break end

  local keys, at = {}, 1
  while at <= #packed do
    keys[#keys + 1], at = struct.unpack('>I2c0', packed, at)
  end
  limit = limit - #keys

  -- A row that was written again since then belongs to another bucket.
  local values, due = redis.call('HMGET', rows, unpack(keys)), {}
  for i = 1, #keys do
    if values[i] and string.sub(values[i], 1, #prefix) == prefix then due[#due + 1] = keys[i] end
  end
  if #due > 0 then
    redis.call('HDEL', rows, unpack(due))
    redis.call('ZREM', order, unpack(due))
  end
end

if redis.call('EXISTS', bucket) == 0 then redis.call('ZREM', buckets, bucketName) end
inventory:refresh(inventory:nameOf(rows))
inventory:refresh(inventory:nameOf(order))
inventory:save()
return 1
