package redisstore

import "context"

// expiredScript runs on the server to use the clock that set the leases. There
// are only as many locks as messages in flight.
var expiredScript = newScript(`#!lua flags=no-writes
local limit, expired = tonumber(ARGV[1]), {}
local fields = call('HGETALL', locksKey)
for i = 1, #fields, 2 do
  local name, lock = fields[i], fields[i + 1]
  if name ~= '' and decode('>d', lock, 9) <= now then expired[#expired + 1] = name end
end

local isDelegated = call('HGET', locksKey, '') == DELEGATED_MARK
for _, grant in ipairs(isDelegated and delegatedGrants() or {}) do
  if grant.expires <= now then
    for i, name in ipairs(decodeNames(grant.packedNames, #grant.states)) do
      if string.byte(grant.states, i) ~= RELEASED then expired[#expired + 1] = name end
    end
  end
end

expired[limit + 1] = nil -- a reply ends at the first nil
return expired`)

func (d *driver) Expired(ctx context.Context, namespace string, limit int) (names []string, err error) {
	err = d.do(func() error {
		names, err = d.run(ctx, expiredScript, d.keyspace(namespace), limit).StringSlice()
		return err
	})
	return names, err
}
