"""The one membership: which processes are alive, by their heartbeats and Redis's clock, and what each says of itself.

A group is two keys: a hash of the members' entries, and a sorted set of their deadlines.
"""

import json
from typing import Any, NamedTuple

from stillskip.coord.connection import Command, script

MEMBERSHIP_LUA = """
local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function whole(number) return string.format('%.0f', number) end

-- An entry of '' leaves, and '=' keeps the one that is there. Returns whether anything changed, and who has gone.
local function heartbeat(entries, deadlines, name, entry, alive_ms)
  local changed = entry ~= '' and entry ~= '=' and redis.call('HGET', entries, name) ~= entry
  if changed then redis.call('HSET', entries, name, entry) end
  redis.call('ZADD', deadlines, entry == '' and 0 or whole(now_ms + alive_ms), name)
  -- Deadlines from before the clock stepped back.
  for _, each in ipairs(redis.call('ZRANGE', deadlines, whole(now_ms + alive_ms + 120000), '+inf', 'BYSCORE')) do
    redis.call('ZADD', deadlines, whole(now_ms + alive_ms), each)
  end
  local gone = redis.call('ZRANGE', deadlines, '-inf', whole(now_ms), 'BYSCORE')
  for _, each in ipairs(gone) do
    redis.call('ZREM', deadlines, each)
    redis.call('HDEL', entries, each)
  end
  return changed or #gone > 0, gone
end

-- Returns {name, entry} for each member that is alive.
local function living(entries, deadlines)
  local found = {}
  for _, name in ipairs(redis.call('ZRANGE', deadlines, '(' .. whole(now_ms), '+inf', 'BYSCORE')) do
    local entry = redis.call('HGET', entries, name)
    if entry then table.insert(found, {name, entry}) end
  end
  return found
end
"""
# Arguments: the member, its entry, and the milliseconds for which it counts as alive.
_HEARTBEAT = f"""#!lua flags=allow-oom
{MEMBERSHIP_LUA}
heartbeat(KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3])
for _, key in ipairs(ARGV[2] ~= '' and KEYS or {{}}) do
  if redis.call('PTTL', key) < tonumber(ARGV[3]) then redis.call('PEXPIRE', key, ARGV[3]) end
end
return {{now_ms, living(KEYS[1], KEYS[2])}}
"""
_LIST = f"#!lua flags=no-writes{MEMBERSHIP_LUA}return {{now_ms, living(KEYS[1], KEYS[2])}}"


class Membership(NamedTuple):
    """A group whose keys exist only while it has members. It gives commands, so that many can share a round trip."""

    entries_key: str
    deadlines_key: str

    def heartbeat(self, name: str, entry: dict[str, Any] | None, alive_s: float) -> Command:
        """Without an entry, it leaves. The reply is for `parse_members`."""
        arguments = [name, "" if entry is None else json.dumps(entry), round(alive_s * 1000)]
        return script(_HEARTBEAT, self, arguments)

    def members(self) -> Command:
        """The reply is for `parse_members`."""
        return script(_LIST, self)


def parse_members(reply: list[Any]) -> tuple[int, dict[str, dict[str, Any]]]:
    """Redis's time in milliseconds, and the living members' entries by name."""
    now_ms, members = reply
    return now_ms, {name.decode(): json.loads(entry) for name, entry in members}
