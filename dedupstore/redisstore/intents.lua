-- A batch's intents are one value of the intents hash. If they are large, that value is KEPT_APART, and
-- they have a key of their own: see isKeptApart in intents.go.

-- readIntents returns false if a token has none, or they have vanished.
local function readIntents(token)
  local packed = call('HGET', intentsKey, (intentFields(token)))
  if packed ~= KEPT_APART then return packed end
  packed = call('GET', intentsKeyOf(token))
  if not packed then missingKeys[#missingKeys + 1] = intentsKeyOf(token) end
  return packed
end

-- tokensWithIntents lists the tokens that the intents hash has.
local function tokensWithIntents()
  local fields, tokens = call('HGETALL', intentsKey), {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 9) == 'notes' then tokens[#tokens + 1] = decode('>d', fields[i]) end
  end
  return tokens
end

local function deleteIntents(token)
  if call('HDEL', intentsKey, intentFields(token)) > 1 then call('UNLINK', intentsKeyOf(token)) end
end

-- deleteAllIntents also finds those of the locks hash, in case the intents hash has vanished.
local function deleteAllIntents()
  for _, token in ipairs(tokensWithIntents()) do deleteIntents(token) end
  local fields = call('HGETALL', locksKey)
  for i = 1, #fields, 2 do
    if fields[i] ~= '' then call('UNLINK', intentsKeyOf((decode('>d', fields[i + 1])))) end
  end
  call('UNLINK', intentsKey)
end
