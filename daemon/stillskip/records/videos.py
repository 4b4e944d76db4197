"""Incidents' video in Redis: the orders that workers give for it, and the parts that daemons write.

A video is a fragmented MP4. It only ever grows, by whole fragments, so what has been read of it stays true, and plays.
"""

import json
import time
from dataclasses import dataclass
from itertools import accumulate, pairwise

from stillskip.coord import Connection, common_key
from stillskip.stored_json import StoredJson

_ORDERS, _VIDEOS, _PARTS, _WRITES, _INCIDENTS = (
    common_key("incidents", part) for part in ("video_orders", "videos", "video_parts", "video_writes", "entries")
)
_KEYS = [_VIDEOS, _PARTS, _WRITES, _INCIDENTS]
_ORDERS_KEPT, _PAGE = 2000, 200
_ABANDONED_S = 60  # a video that nothing has been added to for so long has lost its daemon
_FULL_SHARE = 0.8  # of Redis's `maxmemory`. Records and alerts need the rest.

_COMMON = """
local videos, parts, writes = KEYS[1], KEYS[2], KEYS[3]
local function discard(id)
  local text = redis.call('HGET', videos, id)
  redis.call('ZREM', writes, id)
  if not text then return 0 end
  local bytes = 0
  for n, size in ipairs(cjson.decode(text).sizes) do
    redis.call('HDEL', parts, id .. ' ' .. (n - 1))
    bytes = bytes + size
  end
  redis.call('HDEL', videos, id)
  redis.call('HINCRBY', videos, 'bytes', -bytes)
  return bytes
end
"""
_DISCARD = f"#!lua flags=allow-oom\n{_COMMON}\ndiscard(ARGV[1])"

# Arguments: the incident, the video's description with this part, the part, the most bytes for all.
# Returns why it is refused, if it is.
_APPEND = f"""#!lua flags=allow-oom
{_COMMON}
local id, video, size = ARGV[1], cjson.decode(ARGV[2]), #ARGV[3]
if redis.call('HEXISTS', KEYS[4], id) == 0 then return 'gone' end
local stored = cjson.decode(redis.call('HGET', videos, id) or cjson.encode({{maker = video.maker, sizes = {{}}}}))
if stored.maker ~= video.maker or #stored.sizes < #video.sizes - 1 then return 'gone' end
if #stored.sizes >= #video.sizes then return false end
local excess = (tonumber(redis.call('HGET', videos, 'bytes')) or 0) + size - tonumber(ARGV[4])
local memory = redis.pcall('INFO', 'memory')
local most = type(memory) == 'string' and tonumber(string.match(memory, '\\nmaxmemory:(%d+)')) or 0
if most > 0 then
  excess = math.max(excess, tonumber(string.match(memory, '\\nused_memory:(%d+)')) + size - most * {_FULL_SHARE})
end
while excess > 0 do
  local oldest = redis.call('ZRANGE', writes, 0, 0)[1]
  if not oldest or oldest == id then return 'full' end
  excess = excess - discard(oldest)
end
local time = redis.call('TIME')
local latest = tonumber(redis.call('ZRANGE', writes, -1, -1, 'WITHSCORES')[2]) or 0
redis.call('HSET', parts, id .. ' ' .. (#video.sizes - 1), ARGV[3])
redis.call('HSET', videos, id, ARGV[2])
redis.call('HINCRBY', videos, 'bytes', size)
redis.call('ZADD', writes, string.format('%.0f', math.max(time[1] * 1000000 + time[2], latest + 1)), id)
return false
"""


@dataclass(frozen=True)
class VideoOrder(StoredJson):
    """An order to keep a camera's video for an incident. A later one for the same incident only moves the end."""

    incident: str
    camera: str
    until_ns: int
    since_ns: int | None = None  # only in the first
    raised_ns: int = 0


@dataclass(frozen=True)
class Video(StoredJson):
    """What there is of one incident's video."""

    incident: str
    camera: str
    maker: str  # random. Parts that two daemons have made never mix.
    geometry: str
    since_ns: int
    until_ns: int
    sizes: tuple[int, ...]  # of its parts
    complete: bool
    version: int = 1

    @property
    def bytes(self) -> int:
        return sum(self.sizes)


def is_growing(video: Video, written_us: int) -> bool:
    return not video.complete and time.time() - written_us / 1e6 < _ABANDONED_S


class VideoStore:
    """The videos in Redis. Those that were written longest ago give way."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def order(self, order: VideoOrder) -> None:
        with self._connection.use() as client:
            client.xadd(_ORDERS, {"data": order.dump()}, maxlen=_ORDERS_KEPT)

    def orders_after(self, entry: str) -> list[tuple[str, VideoOrder]]:
        with self._connection.use() as client:
            found = client.xrange(_ORDERS, f"({entry}", "+")
        return [(each.decode(), VideoOrder.parse(fields[b"data"])) for each, fields in found]

    def append(self, video: Video, part: bytes, most_bytes: int) -> str | None:
        """`video` ends with this part. Returns `gone` or `full` if it is refused. It may be repeated."""
        refusal = self._connection.run(_APPEND, _KEYS, [video.incident, video.dump(), part, most_bytes])
        return refusal and str(refusal.decode())

    def get(self, incident: str) -> tuple[Video, int] | None:
        """With the time of its last write, in microseconds."""
        with self._connection.use() as client:
            text, written_us = client.hget(_VIDEOS, incident), client.zscore(_WRITES, incident)
        return (
            (Video.parse(text), int(written_us)) if text and written_us and json.loads(text)["version"] == 1 else None
        )

    def read(self, video: Video, start: int, end: int) -> bytes | None:
        """None if it has given way meanwhile."""
        spans = enumerate(pairwise(accumulate(video.sizes, initial=0)))
        wanted = [(number, first) for number, (first, after) in spans if first < end and after > start]
        with self._connection.use() as client:
            parts = [client.hget(_PARTS, f"{video.incident} {number}") for number, _ in wanted]
        skipped = wanted[0][1] if wanted else 0
        return None if None in parts else b"".join(parts)[start - skipped : end - skipped]

    def written_after(self, written_us: int) -> list[str]:
        """The incidents of the next few, in that order."""
        with self._connection.use() as client:
            found = client.zrange(_WRITES, f"({written_us}", "+inf", byscore=True, offset=0, num=_PAGE)
        return [incident.decode() for incident in found]

    def discard(self, incident: str) -> None:
        self._connection.run(_DISCARD, _KEYS, [incident])
