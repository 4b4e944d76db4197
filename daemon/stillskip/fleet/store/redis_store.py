"""The documents in Redis: a hash, and a short log of which were written, so that following costs one small call."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from stillskip.coord import Connection, fleet_key

_LOG_KEPT, _KEYS_LOGGED = 1000, 100


_COMMON = """
local function head()
  local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
  return last and last[1] or ''
end
"""

# Keys: documents, log. Argument: the last entry of the log that the caller has seen.
# Returns the newest entry, 1 if what follows is everything, and keys and texts. That entry is missing after a loss.
_UPDATES = f"""#!lua flags=no-writes
{_COMMON}
local newest, stored = head(), redis.call('EXISTS', KEYS[1]) == 1
if newest == ARGV[1] and (stored or newest == '') then return {{newest, 0, {{}}}} end
local entries = string.find(ARGV[1], '^%d') and redis.call('XRANGE', KEYS[2], ARGV[1], '+') or {{}}
local whole, news = not stored or not entries[1] or entries[1][1] ~= ARGV[1], {{}}
for n = 2, #entries do
  local keys = cjson.decode(entries[n][2][2])
  whole = whole or #keys == 0
  for _, key in ipairs(whole and {{}} or keys) do
    table.insert(news, key)
    table.insert(news, redis.call('HGET', KEYS[1], key) or '')
  end
end
if whole then return {{newest, 1, redis.call('HGETALL', KEYS[1])}} end
return {{newest, 0, news}}
"""

# Keys: the same. Arguments: the entry that must be the newest (or *), and texts by key. Returns the newest entry, or
# nothing if it is refused. A region must be storable even when Redis is full of video.
_WRITE = f"""#!lua flags=allow-oom
{_COMMON}
if ARGV[1] ~= '*' and ARGV[1] ~= head() then return false end
local function revision(text) return tonumber(string.match(text or '', '^%d+')) or 0 end
local written = {{}}
for key, text in pairs(cjson.decode(ARGV[2])) do
  if revision(text) > revision(redis.call('HGET', KEYS[1], key)) then
    redis.call('HSET', KEYS[1], key, text)
    table.insert(written, key)
  end
end
if #written == 0 then return head() end
local logged = #written > {_KEYS_LOGGED} and '[]' or cjson.encode(written)
return redis.call('XADD', KEYS[2], 'MAXLEN', '~', {_LOG_KEPT}, '*', 'keys', logged)
"""

UNKNOWN = "?"  # a position before anything was read


@dataclass(frozen=True)
class DocumentUpdates:
    """The documents that were written since a position in the log, or all of them."""

    position: str
    whole: bool
    texts: dict[str, str]


class RedisDocuments:
    """One fleet's documents in Redis."""

    def __init__(self, connection: Connection, fleet: str) -> None:
        self._connection, self._keys = connection, [fleet_key(fleet, "documents"), fleet_key(fleet, "log")]

    def updates(self, position: str) -> DocumentUpdates:
        newest, whole, pairs = self._connection.run(_UPDATES, self._keys, [position])
        words = [word.decode(errors="replace") for word in pairs]
        return DocumentUpdates(newest.decode(), bool(whole), dict(zip(words[::2], words[1::2], strict=True)))

    def write(self, texts: Mapping[str, str], position: str = "*") -> str | None:
        """With a `position`, only if nothing was written after it. Returns the new one."""
        reply = self._connection.run(_WRITE, self._keys, [position, json.dumps(texts)])
        return None if reply is None else str(reply.decode())
