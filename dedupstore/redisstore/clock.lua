-- microseconds returns the server's time, which a double holds exactly.
local function microseconds()
  local clock = redis.call('TIME')
  return clock[1] * 1000000 + clock[2]
end
