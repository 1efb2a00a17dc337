-- These are the arguments of exchange.lua, which arguments.go lays out.

local journalKey, replicationKey, stagedKey, receiptKey = unpack(KEYS, 5, 8)
local sessionLife, guardTable, guardField, guardValue = unpack(ARGV, 1, 4)
local packedIntents = ARGV[5] -- of all the claims, stored as they are; nothing; or KEPT_APART if they are in stagedKey

-- Lua reads every byte of each string that it makes, so the long ones are arguments of their own.
local packedClaimed = ARGV[7]   -- the claims' locks
local packedCommitted = ARGV[8] -- the commits' locks

local number,    -- of the batch in its session
  lease,         -- in microseconds
  lastDelegated, -- the session's last token under its delegation, 0 to ask for one, or NOT_VOUCHED
  commitResults, -- kept in the receipt
  packedGroups,  -- what to do with the commits' locks
  packedRuns,    -- the commits' rows
  claimSizes,    -- for each claim, its number of locks
  claimInherits, -- for each claim, the token that it may inherit from, or nothing if none may
  claimStates    -- for each of the claims' locks, the state that it is to have
  = decode('>dddI4c0I4c0I4c0I4c0I4c0I4c0', ARGV[6])

local NOT_VOUCHED = -1
local RECEIPT = '>dd' -- the batch's number and token, followed by its results
local RELEASE, RENEW, RELEASE_DELEGATED = 0, 1, 2 -- what a group does

-- The commits' locks come in groups that share a token and an action, renewals first. A group
-- that releases delegated locks has the states of all its token's locks, or none if none is left.
local groups = {}
do
  local position = 1
  while position <= #packedGroups do
    local token, action, count, namesAt, states
    token, action, count, namesAt, states, position = decode('>dBI4I4I4c0', packedGroups, position)
    groups[#groups + 1] = {token = token, action = action, count = count, namesAt = namesAt + 1, states = states}
  end
end

-- The rows are the arguments after ROWS_OFFSET. They come in runs that share a table and a bucket, which is zero
-- for those that do not expire. Those of a table that can be grouped are entries. A run has its table's
-- name, whether that is ordered, and the bucket. The rest is as in rows.lua:
-- deletes, count, areEntries, replaces, bytes, places, spans, parts and partsPerPage.
local RUN, ROWS_OFFSET = '>I4c0BI4BI2BBdI4c0I4c0I4B', 8

-- mayRun is a quicker refusalOf, for commands that take three arguments.
local function mayRun(...)
  for i = 1, select('#', ...) do
    if not redis.acl_check_cmd(select(i, ...), locksKey, locksKey, locksKey) then return false end
  end
  return true
end
