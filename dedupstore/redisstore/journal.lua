-- walk.go says what the journal is. It is paged unless a replica of format 1 may write to it too. Its
-- first page expires if the walker dies, and the next sweep or walk then deletes the others.

local WALKER = PAGE_MARK .. 'walker' -- the field that names the walk that owns it

local function journalField(t, key)
  return t.key .. '\0' .. key
end

-- journalRun saves the rows that a run is about to change, unless it has them already.
local function journalRun(t, run)
  local journal, list, missingBefore = openTable('journal'), {}, #missingKeys
  local rows = asPairs(run)
  for n = 1, rows.count do
    local key = rows.list[rows.offset + n * 2 - 1]
    local field = journalField(t, key)
    if not journal.paged then
      call('HSETNX', journal.key, field, readRow(t, key) or '')
    elseif not readRow(journal, field) then
      list[#list + 1] = field
      list[#list + 1] = '=' .. (readRow(t, key) or '') -- since a value cannot be empty
    end
  end
  inRuns(writeRows, journal, list)

  -- A page of the journal that has vanished costs only the walk.
  for i = #missingKeys, missingBefore + 1, -1 do
    if string.sub(missingKeys[i], 1, #journal.key) == journal.key then
      table.remove(missingKeys, i)
      call('HDEL', journal.key, WALKER)
    end
  end
end
