"""All cameras' incidents, in Redis. Their pictures and clips are kept beside them, and the oldest give way."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from blake3 import blake3

from stillskip.config import Settings
from stillskip.coord import Connection, Lease, common_key
from stillskip.incidents.incident import Incident, IncidentQuery
from stillskip.incidents.links import SharedLinks
from stillskip.records.videos import VideoStore
from stillskip.runtime.clock import WALL_CLOCK

KEPT = 200_000
_PAGE = 200
_CHEAPLY_MERGED = 50  # lists. More are merged only if they hold under a tenth of what one long list does.
_TASK_LEASE_S = 120  # then another worker may take it
_ENTRIES, _INDEX, _CHANGED, _MEDIA, _SIZES, _TASKS = (
    common_key("incidents", part) for part in ("entries", "index", "changed", "media", "sizes", "chores")
)

# Arguments: the id, its expected text, its new one (or none), the index's lines to remove and to add, the expiry time.
# Returns nothing if it is refused, or else the ids that are too old.
_WRITE = f"""#!lua
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return false end
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
for _, line in ipairs(cjson.decode(ARGV[4])) do redis.call('ZREM', KEYS[2], line) end
for _, line in ipairs(cjson.decode(ARGV[5])) do redis.call('ZADD', KEYS[2], 0, line) end
if ARGV[3] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
  redis.call('ZREM', KEYS[3], ARGV[1])
  return {{}}
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
-- Changes stay in order when the clock goes back, as the archiver reads on from the last that it has.
local latest = tonumber(redis.call('ZRANGE', KEYS[3], -1, -1, 'WITHSCORES')[2]) or 0
redis.call('ZADD', KEYS[3], string.format('%.0f', math.max(now, latest + 1)), ARGV[1])
if #redis.call('ZRANGE', KEYS[3], {KEPT}, {KEPT}) > 0 then return redis.call('ZRANGE', KEYS[3], 0, 1) end
return redis.call('ZRANGE', KEYS[3], '-inf', ARGV[6], 'BYSCORE', 'LIMIT', 0, 2)
"""

# Keys: media, sizes. Arguments: a name, its bytes, the most for all.
_KEEP = """#!lua
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then return end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('RPUSH', KEYS[2], #ARGV[2] .. ' ' .. ARGV[1])
local held = redis.call('HINCRBY', KEYS[1], 'bytes', #ARGV[2])
while held > tonumber(ARGV[3]) and redis.call('LLEN', KEYS[2]) > 1 do
  local size, name = string.match(redis.call('LPOP', KEYS[2]), '(%d+) (.*)')
  redis.call('HDEL', KEYS[1], name)
  held = redis.call('HINCRBY', KEYS[1], 'bytes', -size)
end
"""


# Keys: the index. Returns the id of one incident from each watch's list.
_ONE_OF_EACH_WATCH = """#!lua flags=no-writes
local found, after = {}, '(watch:'
while true do
  local line = redis.call('ZRANGE', KEYS[1], after, '(watch;', 'BYLEX', 'LIMIT', 0, 1)[1]
  if not line then return found end
  found[#found + 1] = string.sub(line, -32)
  after = '(' .. string.match(line, '%S+') .. '!'
end
"""


# Keys: the index. Arguments: two places, of which the first is left out; how many; the lists. A place is a time and
# an id. Returns the newest places between the two.
_NEWEST = """#!lua flags=no-writes
local found, lower, most = {}, ARGV[2], tonumber(ARGV[3])
local function keep_newest()
  table.sort(found, function(a, b) return a > b end)
  for n = #found, most + 1, -1 do found[n] = nil end
  lower = found[most] or lower
end
for n = 4, #ARGV do
  local list = ARGV[n] .. ' '
  local newest, oldest = '(' .. list .. ARGV[1], '[' .. list .. lower
  local lines = redis.call('ZRANGE', KEYS[1], newest, oldest, 'BYLEX', 'REV', 'LIMIT', 0, most)
  for _, line in ipairs(lines) do found[#found + 1] = string.sub(line, #list + 1) end
  if #found >= 2 * most then keep_newest() end
end
keep_newest()
return found
"""

# Keys: the index. Arguments: lists.
_COUNT = """#!lua flags=no-writes
local count = 0
for _, list in ipairs(ARGV) do
  count = count + redis.call('ZLEXCOUNT', KEYS[1], '[' .. list .. ' ', '(' .. list .. '!')
end
return count
"""

# Keys: the index, the entries. Returns the camera of each open incident, as JSON.
_CAMERAS_OF_OPEN = """#!lua flags=no-writes
local cameras = {}
for _, line in ipairs(redis.call('ZRANGE', KEYS[1], '[open ', '(open!', 'BYLEX')) do
  cameras[#cameras + 1] = string.match(redis.call('HGET', KEYS[2], string.sub(line, -32)) or '', '"camera": (".-")')
end
return cameras
"""


def _watch_list(incident: Incident) -> str:
    return f"watch:{blake3(incident.words.encode(errors='replace')).hexdigest(8)}"


def _lines(incident: Incident | None) -> set[str]:
    """In the index, which is sorted as text."""
    lists = ("all", f"camera:{incident.camera}", _watch_list(incident), *incident.states) if incident else ()
    return {f"{name} {incident.time_ns:019d} {incident.id}" for name in lists if incident}


def picture_name(source: str, time_ns: int) -> str:
    return f"picture {source} {time_ns}"


class IncidentStore:
    """The incidents in Redis, with their index, their media and their pending tasks."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection, self._settings = connection, settings
        self.videos, self.links = VideoStore(connection), SharedLinks(connection)

    def _texts(self, identities: list[str]) -> list[bytes | None]:
        with self._connection.use() as client:
            return list(client.hmget(_ENTRIES, identities)) if identities else []

    def get(self, identity: str) -> Incident | None:
        return Incident.parse(text) if (text := self._texts([identity])[0]) else None

    def among(self, identities: list[str]) -> set[str]:
        return {identity for identity, text in zip(identities, self._texts(identities), strict=True) if text}

    def change(self, identity: str, changed: Callable[[Incident | None], Incident | None]) -> Incident | None:
        """`changed` is called anew if another writer was first. It returns None to remove the incident."""
        while True:
            before = Incident.parse(text) if (text := self._texts([identity])[0]) else None
            if (after := changed(before)) == before:
                return after
            old, new = _lines(before), _lines(after)
            expired_us = WALL_CLOCK.cutoff_ns(self._settings.history_age) // 1000
            arguments = [identity, text or "", after.dump() if after else ""]
            arguments += [json.dumps(sorted(old - new)), json.dumps(sorted(new - old)), str(expired_us)]
            if (expired := self._connection.run(_WRITE, [_ENTRIES, _INDEX, _CHANGED], arguments)) is not None:
                for each in expired:
                    self.remove(each.decode())
                return after

    def amend(self, identity: str, **values: object) -> Incident | None:
        return self.change(identity, lambda present: present and replace(present, **values))  # type: ignore[arg-type]

    def remove(self, identity: str) -> None:
        if incident := self.get(identity):
            names = picture_name(incident.source, incident.time_ns), f"clip {identity}", f"scene {identity}"
            self.discard(*names)
            self.change(identity, lambda present: None)
            self.videos.discard(identity)  # last: no more of it is taken now

    def _watch_lists(self, name: str) -> list[str]:
        identities = [each.decode() for each in self._connection.run(_ONE_OF_EACH_WATCH, [_INDEX], [])]
        examples = map(Incident.parse, filter(None, self._texts(identities)))
        return [_watch_list(each) for each in examples if name.lower() in each.words]

    def _lists(self, wanted: IncidentQuery) -> list[str]:
        """Of the index: those that between them hold all that is wanted, and are the least work to go through."""
        cameras = wanted.among if wanted.camera is None else [wanted.camera]
        choices = [[wanted.state or "all"]]
        choices += [[f"camera:{camera}" for camera in cameras]] if cameras is not None else []
        choices += [self._watch_lists(wanted.name)] if wanted.name else []
        if len(choices) == 1:
            return choices[0]
        return min(choices, key=lambda lists: self.count(*lists) * (1 if len(lists) <= _CHEAPLY_MERGED else 10))

    def _listed(self, lists: list[str], wanted: IncidentQuery) -> Iterator[Incident]:
        upper, size = f"{wanted.before[0]:019d} {wanted.before[1]}", min(_PAGE, wanted.limit)
        while True:
            places = self._connection.run(_NEWEST, [_INDEX], [upper, f"{wanted.since_ns:019d}", size, *lists])
            yield from map(Incident.parse, filter(None, self._texts([place.decode()[-32:] for place in places])))
            if len(places) < size:
                return
            upper, size = places[-1].decode(), 5 * _PAGE

    def page(self, wanted: IncidentQuery) -> list[Incident]:
        return list(islice(filter(wanted.has, self._listed(self._lists(wanted), wanted)), wanted.limit))

    def open_by_camera(self) -> Counter[str]:
        return Counter(json.loads(text) for text in self._connection.run(_CAMERAS_OF_OPEN, [_INDEX, _ENTRIES], []))

    def count(self, *lists: str) -> int:
        """A list is `all`, a state, or `camera:NAME`."""
        return int(self._connection.run(_COUNT, [_INDEX], lists))

    def changed_after(self, changed_us: int) -> list[Incident]:
        """The next few, in that order."""
        with self._connection.use() as client:
            found = client.zrange(
                _CHANGED, f"({changed_us}", "+inf", byscore=True, offset=0, num=_PAGE, withscores=True
            )
        texts = self._texts([identity.decode() for identity, _ in found])
        return [
            replace(Incident.parse(text), changed_us=int(at))
            for (_, at), text in zip(found, texts, strict=True)
            if text
        ]

    def keep(self, name: str, data: bytes) -> None:
        self._connection.run(_KEEP, [_MEDIA, _SIZES], [name, data, self._settings.incident_bytes])

    def discard(self, *names: str) -> None:
        with self._connection.use() as client:
            client.hdel(_MEDIA, *names)

    def kept(self, name: str) -> bytes | None:
        with self._connection.use() as client:
            return client.hget(_MEDIA, name)

    def plan(self, task: str, wait_s: float | None) -> None:
        """Something that any worker may do after so long. With None it is done."""
        with self._connection.use() as client:
            if wait_s is None:
                client.zrem(_TASKS, task)
            else:
                client.zadd(_TASKS, {task: round((time.time() + wait_s) * 1000)})

    def due_tasks(self) -> Iterator[str]:
        """The first few. Each is leased to the caller until it asks for the next."""
        with self._connection.use() as client:
            due = client.zrange(_TASKS, "-inf", time.time() * 1000, byscore=True, offset=0, num=_PAGE, withscores=True)
        for task, due_ms in due:
            lease = Lease(self._connection, common_key("incidents", f"task:{task.decode()}"), _TASK_LEASE_S)
            if lease.take():
                with self._connection.use() as client:
                    is_still_due = client.zscore(_TASKS, task) == due_ms  # or another worker has just done it
                if is_still_due:
                    yield task.decode()
                lease.release()
