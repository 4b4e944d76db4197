"""The Lua that makes a write, its bookkeeping and its trimming one atomic step.

`sizes` lists "id bytes written-at" for every record, since Redis bounds a stream only in entries, and `picture_sizes`
does so for pictures. Age counts from the write, so a record that was spooled still gets read.

Ages go by Redis's clock less `skew_s`, the sum of the steps that it has made. A daemon finds those by comparing the
time between two of its claims on both clocks.
"""

from stillskip.coord import LEASE_LUA

KEYS = ("clips", "events", "state", "sizes", "owner", "watchers", "glimpses", "pictures", "picture_sizes", "archivers")
LEASE_MS = 10_000
EVENTS_KEPT = 100_000
_LEAST_STEP_S = 30
_COMMON = f"""{LEASE_LUA}
local clips, events, state, sizes, owner = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local time = redis.call('TIME')
local wall = tonumber(time[1])
local skew, claimed = unpack(redis.call('HMGET', state, 'skew_s', 'claimed_s'))
skew, claimed = tonumber(skew) or 0, tonumber(claimed) or wall
-- A long time since the last claim may be a step, until the next claim has settled that.
local now = (math.abs(wall - claimed) > {_LEAST_STEP_S} and claimed or wall) - skew
local function trim_stream(stream, list, field)
  local bounds = redis.call('HMGET', state, field, 'max_' .. field, 'max_age')
  if not (bounds[2] and bounds[3]) then return end
  local held, last = tonumber(bounds[1] or 0), nil
  while true do
    local oldest = redis.call('LINDEX', list, 0)
    if not oldest then break end
    local id, size, written = string.match(oldest, '(%S+) (%S+) (%S+)')
    local too_big = held > tonumber(bounds[2]) and redis.call('LLEN', list) > 1
    if not too_big and now - tonumber(written) <= tonumber(bounds[3]) then break end
    redis.call('LPOP', list)
    held, last = held - tonumber(size), id
  end
  if last then
    local ms, serial = string.match(last, '(%d+)-(%d+)')
    redis.call('XTRIM', stream, 'MINID', ms .. '-' .. (serial + 1))
    redis.call('HSET', state, field, string.format('%.0f', held))
  end
end

local function trim()
  if redis.call('EXISTS', owner, KEYS[6]) < 2 then redis.call('DEL', KEYS[7]) end
  trim_stream(clips, sizes, 'bytes')
  trim_stream(KEYS[8], KEYS[9], 'picture_bytes')
end

local function claim()
  local holder = take_lease(owner, ARGV[1], {LEASE_MS})
  if holder then return holder end
  -- An evicted or deleted stream takes its bookkeeping along, so that the loss is noticed. A consumer group may have
  -- made it anew.
  local gone = redis.call('EXISTS', clips) == 0 or (redis.call('XLEN', clips) == 0 and redis.call('LLEN', sizes) > 0)
  if gone and redis.call('HEXISTS', state, 'bytes') == 1 then
    local pictures = redis.call('HMGET', state, 'picture_bytes', 'max_picture_bytes')
    redis.call('DEL', state, sizes)
    if pictures[1] then redis.call('HSET', state, 'picture_bytes', pictures[1], 'max_picture_bytes', pictures[2]) end
  end
end
"""
_EVEN_WHEN_FULL = "#!lua flags=allow-oom\n"

# Arguments: owner, expected cursor, the longest open clip (of a live camera), the seconds since its last claim.
# Returns {holder, cursor}, or
# {'', 1 if it is watched + 2 if it is archived}, and if the cursor is another, it and the newest id.
CLAIM = f"""{_EVEN_WHEN_FULL}{_COMMON}
local holder = claim()
if holder then return {{holder, redis.call('HGET', state, 'cursor') or ''}} end
local step = wall - claimed - (tonumber(ARGV[4]) or wall - claimed)
if math.abs(step) > {_LEAST_STEP_S} and redis.call('HEXISTS', state, 'claimed_s') == 1 then skew = skew + step end
redis.call('HSET', state, 'skew_s', skew, 'claimed_s', wall)
now = wall - skew
if ARGV[3] ~= '' and redis.call('HEXISTS', state, 'added_ms') == 0 then
  redis.call('HSET', state, 'added_ms', string.format('%.0f', wall * 1000 + math.floor(time[2] / 1000)))
end
if (redis.call('HGET', state, 'open_ms') or '') ~= ARGV[3] then redis.call('HSET', state, 'open_ms', ARGV[3]) end
trim()
local cursor, top = redis.call('HGET', state, 'cursor') or '', '0-0'
local watched = redis.call('EXISTS', KEYS[6]) + 2 * redis.call('EXISTS', KEYS[10])
if cursor == ARGV[2] then return {{'', watched}} end
if redis.call('EXISTS', clips) == 1 then
  local about = redis.call('XINFO', 'STREAM', clips)
  for n = 1, #about, 2 do
    if about[n] == 'last-generated-id' then top = about[n + 1] end
  end
end
return {{'', watched, cursor, top}}
"""

# Keys: early frames, state. Arguments: how many are kept, fields. Workers poll the count.
EARLY_FRAME = """#!lua
redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[1], '*', unpack(ARGV, 2))
redis.call('HINCRBY', KEYS[2], 'early_frames', 1)
"""

# Arguments: owner, milliseconds, size, max bytes, max age, fields. Returns 0 if another daemon has the camera. If the
# clock has gone back, ids hold still as the records' do.
PICTURE = f"""#!lua
{_COMMON}
if claim() then return 0 end
local id = redis.pcall('XADD', KEYS[8], ARGV[2] .. '-0', unpack(ARGV, 6))
if type(id) == 'table' then
  local about = redis.call('XINFO', 'STREAM', KEYS[8])
  for n = 1, #about, 2 do
    if about[n] == 'last-generated-id' then id = about[n + 1] end
  end
  if id == ARGV[2] .. '-0' then return 1 end
  id = redis.call('XADD', KEYS[8], string.match(id, '%d+') .. '-*', unpack(ARGV, 6))
end
redis.call('RPUSH', KEYS[9], id .. ' ' .. ARGV[3] .. ' ' .. now)
redis.call('HINCRBY', state, 'picture_bytes', ARGV[3])
redis.call('HSET', state, 'max_picture_bytes', ARGV[4], 'max_age', ARGV[5])
trim()
return 1
"""

# Of a camera that nobody may be claiming. Arguments: each step of the caller's clock, as its seconds before and after.
TRIM = f"""{_EVEN_WHEN_FULL}{_COMMON}
if redis.call('EXISTS', owner) == 0 then now = wall - skew end
for n = 1, #ARGV, 2 do
  if claimed < tonumber(ARGV[n + 1]) then now = now - (ARGV[n + 1] - ARGV[n]) end
end
trim()
"""


# Arguments: owner, expected cursor, new cursor, gap, id (none for an event), size, max bytes and max age (or none),
# fields. Returns 1, or 0 if the lease or the cursor is not what the caller believes. A full Redis refuses it whole.
PUBLISH = f"""#!lua
{_COMMON}
if claim() or (redis.call('HGET', state, 'cursor') or '') ~= ARGV[2] then return 0 end
if ARGV[5] ~= '' then
  redis.call('XADD', clips, ARGV[5], unpack(ARGV, 9))
  redis.call('RPUSH', sizes, ARGV[5] .. ' ' .. ARGV[6] .. ' ' .. now)
  redis.call('HINCRBY', state, 'bytes', ARGV[6])
end
if ARGV[4] ~= '' then
  redis.call('XADD', events, 'MAXLEN', '~', {EVENTS_KEPT}, '*', 'type', 'gap', 'data', ARGV[4])
end
if ARGV[5] == '' and #ARGV > 8 then
  redis.call('XADD', events, 'MAXLEN', '~', {EVENTS_KEPT}, '*', unpack(ARGV, 9))
end
redis.call('HSET', state, 'cursor', ARGV[3])
if ARGV[7] ~= '' then redis.call('HSET', state, 'max_bytes', ARGV[7], 'max_age', ARGV[8]) end
trim()
return 1
"""
