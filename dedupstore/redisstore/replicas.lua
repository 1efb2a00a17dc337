-- replicasToAwait returns how many replicas must confirm a write, or -1 if the
-- server refuses INFO.
--
-- That is every replica that follows the primary, however slowly. One that is
-- still being sent its first copy could not be promoted, and is not counted.
-- Two more kinds are counted for GRACE only: one that has just disconnected,
-- since the primary may be the one that is failing, and one that has its copy
-- but has confirmed nothing, since it may take minutes to load it.
--
-- What is expected is kept in Redis, under key, so that a process that starts
-- during the grace observes it too.
local function replicasToAwait(key, keyLife)
  local GRACE = 5000000
  local EXPECTATION = '>I2dc40' -- how many, since when some are missing, and of which primary

  local info = serverInfo('replication')
  if not info then return -1 end

  local online, following = 0, 0
  for offset in string.gmatch(info, 'state=online,offset=(%d+)') do
    online = online + 1
    if offset ~= '0' then following = following + 1 end
  end

  local expected = online
  local missingSince = 0
  local stored = call('GET', key)
  if stored then
    local count, since, primary = decode(EXPECTATION, stored)
    local promoted = primary == string.match(info, 'master_replid2:(%x+)')
    if promoted then count = count - 1 end -- this server was one of them
    expected = math.max(online, count)
    missingSince = since
  elseif online == 0 then
    return 0
  end

  local awaited = expected
  if following == expected then
    missingSince = 0
  elseif missingSince == 0 or missingSince > now then
    missingSince = now
  elseif now - missingSince > GRACE then
    awaited = following
    expected = online
  end

  local primary = string.match(info, 'master_replid:(%x+)') or ''
  call('SET', key, encode(EXPECTATION, expected, missingSince, primary .. string.rep(' ', 40)), 'PX', keyLife)
  return awaited
end
