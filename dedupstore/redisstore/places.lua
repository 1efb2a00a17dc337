-- These find the pages of rows.

-- placeOf is as in pages.go.
local function placeOf(key)
  local digest = redis.sha1hex(key)
  local hash, group = tonumber(string.sub(digest, 1, 6), 16), tonumber(string.sub(digest, 7, 10), 16)
  return encode('>I3I2', hash, hash % PARTS_PER_GROUPED_PAGE * GROUPS_PER_PART + group % GROUPS_PER_PART)
end

-- pageOf returns the number of a hash's page. If its part has yet to be made, it is in the one that will be split.
local function pageOf(t, hash)
  local part = hash % t.span
  if part >= t.parts then part = part - t.span / 2 end
  return (part - part % t.partsPerPage) / t.partsPerPage
end

-- byPage maps the number of each page to the numbers of the places that it has.
local function byPage(t, places)
  local pages, hashes = {}, decodePlaces(places, HASH)
  for n = 1, #places / PLACE_SIZE do
    local page = pageOf(t, hashes[n])
    local chosen = pages[page]
    if chosen then chosen[#chosen + 1] = n else pages[page] = {n} end
  end
  return pages
end

-- placesOf returns some rows' places, and works them out if the client has not.
local function placesOf(rows)
  if rows.places == '' then
    local places = {}
    for n = 1, rows.count do places[n] = placeOf(rows.list[rows.offset + n * 2 - 1]) end
    rows.places = table.concat(places)
  end
  return rows.places
end

-- withSpans returns rows as putSpans needs them. They are sorted again if the table has been split since the client saw it.
local function withSpans(t, rows)
  if rows.parts == t.parts and rows.partsPerPage == t.partsPerPage then return rows end
  if t.pages == 1 then
    rows.spans, rows.parts, rows.partsPerPage = encode(SPAN, 0, 1, rows.count), t.parts, t.partsPerPage
    return rows
  end
  local width = rows.areEntries and 1 or 2
  local list, fields, spans, count = {}, {}, {}, 0
  for page, chosen in pairs(byPage(t, placesOf(rows))) do
    spans[#spans + 1] = encode(SPAN, page, count + 1, count + #chosen)
    for _, n in ipairs(chosen) do
      for i = 1, width do list[count * width + i] = rows.list[rows.offset + (n - 1) * width + i] end
      count = count + 1
      fields[count] = rows.fields and rows.fields[n]
    end
  end
  return {list = list, offset = 0, deletes = rows.deletes, fields = fields, spans = table.concat(spans)}
end
