"""All cameras' incidents, in Redis. Their pictures and clips are kept beside them, and the oldest give way."""

import heapq
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from blake3 import blake3

from stillskip.config import Settings
from stillskip.coord import Connection, Lease, common_key
from stillskip.incidents.incident import Incident, IncidentQuery
from stillskip.runtime.clock import WALL_CLOCK

KEPT = 200_000
_PAGE = 200
_MAX_MERGED = 50  # lists; words that match more watches are soon found in the list of all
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

    def _lists(self, wanted: IncidentQuery) -> list[str]:
        """Of the index: short ones that between them hold all that is wanted."""
        if wanted.state in ("open", "right", "wrong"):
            return [wanted.state]
        if wanted.camera:
            return [f"camera:{wanted.camera}"]
        if wanted.name:
            identities = [each.decode() for each in self._connection.run(_ONE_OF_EACH_WATCH, [_INDEX], [])]
            examples = map(Incident.parse, filter(None, self._texts(identities)))
            matching = [_watch_list(each) for each in examples if wanted.name.lower() in each.words]
            if len(matching) <= _MAX_MERGED:
                return matching
        return [wanted.state or "all"]

    def _listed(self, name: str, wanted: IncidentQuery) -> Iterator[Incident]:
        upper, lower = f"({name} {wanted.before[0]:019d} {wanted.before[1]}", f"[{name} {wanted.since_ns:019d}"
        size = min(_PAGE, wanted.limit)
        while True:
            with self._connection.use() as client:
                lines = client.zrange(_INDEX, upper, lower, desc=True, bylex=True, offset=0, num=size)
            yield from map(Incident.parse, filter(None, self._texts([line.decode()[-32:] for line in lines])))
            if len(lines) < size:
                return
            upper, size = f"({lines[-1].decode()}", 5 * _PAGE

    def page(self, wanted: IncidentQuery) -> list[Incident]:
        lists = [self._listed(name, wanted) for name in self._lists(wanted)]
        newest_first = heapq.merge(*lists, key=lambda incident: (incident.time_ns, incident.id), reverse=True)
        return list(islice(filter(wanted.has, newest_first), wanted.limit))

    def count(self, state: str) -> int:
        with self._connection.use() as client:
            return int(client.zlexcount(_INDEX, f"[{state} ", f"({state}!"))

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
