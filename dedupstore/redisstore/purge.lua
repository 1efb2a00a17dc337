#!lua flags=allow-oom
-- Carries out storage.Batch.PurgeIntents. A batch's intents last until its last lock has
-- gone, so after a crash, or behind a run that hangs, they keep messages that were settled long ago.

local refusal = refusalOf(DATA_COMMANDS)
if refusal then return refusal end

openInventory()
local vanished = recordLostKeys()
if vanished then return lossReply(vanished) end
if inventory.delegated then revokeDelegation() end

-- purged returns a token's intents without those whose lock it does not hold.
local function purged(token, packed)
  local _, resultsField = intentFields(token)
  local results, claims, position = call('HGET', intentsKey, resultsField), {}, 1
  for claim = 1, #results do
    local name, intent
    name, intent, position = decode('>I4c0I4c0', packed, position)
    local lock = call('HGET', locksKey, name)
    local isHeld = lock and decode('>d', lock) == token and string.byte(results, claim) <= INHERITED
    if not isHeld then intent = '' end
    claims[claim] = encode('>I4', #name) .. name .. encode('>I4', #intent) .. intent
  end
  return table.concat(claims)
end

for _, token in ipairs(tokensWithIntents()) do
  local packed, field = readIntents(token), intentFields(token)
  local kept = packed and purged(token, packed)
  if kept and #kept < #packed and call('HGET', intentsKey, field) == KEPT_APART then
    call('SET', intentsKeyOf(token), kept)
  elseif kept and #kept < #packed then
    call('HSET', intentsKey, field, kept)
  end
end
return unlessMissing(0)
