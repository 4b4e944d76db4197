"""The `Store` that is Redis."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stillskip import limits
from stillskip.coord import CAMERAS, MEMBERSHIP_LUA, Command, Connection, Membership, key, script
from stillskip.records.codec import decode_meta
from stillskip.records.coverage.absences import Period
from stillskip.records.coverage.camera import coverage_of
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.events import is_note
from stillskip.records.ids import Entry, parse_id
from stillskip.records.jpegs import Jpeg
from stillskip.records.scores import Span
from stillskip.records.stores.consumer import Consumer
from stillskip.records.stores.streams import newest_id, read_streams

PAGE = 4  # records are large, and Redis buffers a whole reply
_PICTURES_SEARCHED = 64
# Keys: clips, and the watchers' two. Returns {name, oldest unfinished id, newest id} for each consumer group, and for
# each kind of job that a worker has on the camera. Redis's own `lag` miscounts.
_GROUP_SPANS = f"""#!lua flags=no-writes
{MEMBERSHIP_LUA}
local clips, spans = KEYS[1], {{}}
for _, fields in ipairs(redis.call('EXISTS', clips) == 1 and redis.call('XINFO', 'GROUPS', clips) or {{}}) do
  local group = {{}}
  for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
  local oldest = group.pending > 0 and redis.call('XPENDING', clips, group.name)[2] or group['last-delivered-id']
  table.insert(spans, {{group.name, oldest}})
end
for _, worker in ipairs(living(KEYS[2], KEYS[3])) do
  for kind, entry in pairs(cjson.decode(worker[2]).positions) do table.insert(spans, {{kind, entry}}) end
end
local newest = #spans > 0 and redis.call('XREVRANGE', clips, '+', '-', 'COUNT', 1)[1]
for _, span in ipairs(newest and spans or {{}}) do
  if span[2] == '0-0' then span[2] = redis.call('XRANGE', clips, '-', '+', 'COUNT', 1)[1][1] end
  span[3] = newest[1]
end
return newest and spans or {{}}
"""

# Keys: clips. Arguments: first id, last id. Returns {id, tokens, meta} for a page of entries.
_OUTLINES = f"""#!lua flags=no-writes
local found = {{}}
for n, entry in ipairs(redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', {PAGE})) do
  local fields = {{}}
  for at = 1, #entry[2], 2 do fields[entry[2][at]] = entry[2][at + 1] end
  found[n] = {{entry[1], fields.tokens or '', fields.meta or ''}}
end
return found
"""

# Keys: clips, events, state, owner.
_EXTENT = """#!lua flags=no-writes
local time, top = redis.call('TIME'), '0-0'
local about = redis.call('EXISTS', KEYS[1]) == 1 and redis.call('XINFO', 'STREAM', KEYS[1]) or {}
for n = 1, #about, 2 do
  if about[n] == 'last-generated-id' then top = about[n + 1] end
end
local event = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
local state = redis.call('HMGET', KEYS[3], 'cursor', 'added_ms', 'open_ms')
return {time[1], time[2], redis.call('EXISTS', KEYS[4]), top, event and event[1] or '0-0', unpack(state)}
"""


def watchers_of(camera: str) -> Membership:
    """The workers that have tasks on it. While there are any, its daemon sends early frames and keeps pictures."""
    return Membership(key(camera, "watchers"), key(camera, "watcher_deadlines"))


class RedisStore:
    """A `Store` that reads Redis."""

    growing = True

    def __init__(self, url: str) -> None:
        self.connection = Connection(url)

    def cameras(self) -> list[str]:
        with self.connection.use() as client:
            return sorted(filter(limits.is_name, (name.decode(errors="replace") for name in client.smembers(CAMERAS))))

    def newest(self, camera: str, at_most: str = "+") -> str | None:
        return newest_id(self.connection, camera, at_most)

    def entries(self, camera: str, first: str, last: str, stream: str = "clips", page: int = PAGE) -> Iterator[Entry]:
        while True:
            with self.connection.use() as client:
                found = client.xrange(key(camera, stream), first, last, count=page)
            for entry, fields in found:
                first = f"({entry.decode()}"
                yield entry.decode(), fields
            if len(found) < page:
                return

    def outlines(self, camera: str, first: str, last: str) -> Iterator[Outline]:
        while found := self.connection.run(_OUTLINES, [key(camera, "clips")], [first, last]):
            for entry, tokens, meta in found:
                first = f"({entry.decode()}"
                with suppress(ValueError):
                    yield Outline.of(entry.decode(), decode_meta(meta, int(tokens)))

    def extent(self, camera: str) -> Extent:
        keys = [key(camera, part) for part in ("clips", "events", "state", "owner")]
        return Extent.parse(self.connection.run(_EXTENT, keys))

    def coverage(self, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]:
        return coverage_of(self, camera, since_ns, until_ns)

    def picture(self, camera: str, time_ns: int) -> Jpeg | None:
        with self.connection.use() as client:
            found = client.xrevrange(key(camera, "pictures"), str(time_ns // 10**6), count=1)
        picture = Jpeg.parse(found[0][1]) if found else None
        # An id is no finer than a millisecond.
        if picture and picture.is_current(max(time_ns, min(picture.time_ns, time_ns + 10**6))):
            return picture
        return self._picture_since_clock_step(camera, time_ns)

    def _picture_since_clock_step(self, camera: str, time_ns: int) -> Jpeg | None:
        """After the clock has gone back, ids hold still and say nothing of the time. Only the latest are searched."""
        before = "+"
        for _ in range(_PICTURES_SEARCHED):
            with self.connection.use() as client:
                found = client.xrevrange(key(camera, "pictures"), before, count=1)
            if not found or not parse_id(found[0][0])[1]:
                break
            if (picture := Jpeg.parse(found[0][1])) and picture.is_current(time_ns):
                return picture
            before = f"({found[0][0].decode()}"
        return None

    def pictures(self, camera: str, since_ns: int, until_ns: int) -> Iterator[Jpeg]:
        first, last = (str(max(0, each) // 10**6) for each in (since_ns, until_ns))
        found = (Jpeg.parse(fields) for _, fields in self.entries(camera, first, last, "pictures", page=16))
        return (each for each in found if each and since_ns <= each.time_ns <= until_ns)

    def picture_times(self, camera: str, since_ns: int, until_ns: int) -> list[int]:
        with self.connection.use() as client:
            lines = client.lrange(key(camera, "picture_sizes"), 0, -1)
        times_ns = (int(line.partition(b"-")[0]) * 10**6 for line in lines)
        return [time_ns for time_ns in times_ns if since_ns - 10**6 < time_ns <= until_ns]

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        return read_streams(
            self.connection, positions, lambda client, streams, **wait: client.xread(streams, PAGE, **wait)
        )

    def group_consumer(self, group: str, consumer: str | None, start: str, reclaim_after_s: float) -> Consumer:
        return Consumer(self.connection, group, consumer, start, reclaim_after_s)

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]:
        """A stream of `type` and `data` entries, oldest first. Entries of any other shape are passed over."""
        entries = self.entries(camera, str((since_ns or 0) // 10**6), "+", stream, page=1000)
        return [note for entry in entries if (note := parse_note(entry))]

    def spans(self, camera: str, stream: str) -> list[Span]:
        """With the one that is still growing."""
        with self.connection.use() as client:
            growing = client.hget(key(camera, "states"), stream)
        notes = [*self.notes(camera, stream), *([json.loads(growing)] if growing else [])]
        return [span for note in notes if (span := Span.parse(note))]

    def watch_states(self, camera: str) -> dict[str, str]:
        with self.connection.use() as client:
            return {name.decode(): text.decode() for name, text in client.hgetall(key(camera, "states")).items()}

    def ask_each(
        self, cameras: Sequence[str], command: Callable[[str], Command], on_error: Callable[[Exception], object] = repr
    ) -> dict[str, Any]:
        """One round trip to each node. A camera whose node fails is left out."""
        by_node: dict[str, list[str]] = {}
        for camera in cameras:
            by_node.setdefault(self.connection.node_of(key(camera, "clips")), []).append(camera)
        replies: dict[str, Any] = {}
        for node, own in by_node.items():
            replies |= zip(own, self.connection.pipeline(node, list(map(command, own))), strict=True)
        for error in (reply for reply in replies.values() if isinstance(reply, Exception)):
            on_error(error)
        return {camera: reply for camera, reply in replies.items() if not isinstance(reply, Exception)}

    def recent_alerts(self, cameras: Sequence[str], count: int = 4) -> dict[str, list[dict[str, Any]]]:
        """Per camera, oldest first."""
        found = self.ask_each(cameras, lambda camera: ("XREVRANGE", key(camera, "alerts"), "+", "-", "COUNT", count))
        return {
            camera: [note for entry, fields in reversed(entries) if (note := parse_note((entry.decode(), fields)))]
            for camera, entries in found.items()
        }

    def group_lags(self, cameras: Sequence[str]) -> dict[str, dict[str, float]]:
        """Per camera and consumer group, seconds from its oldest unfinished record to the newest."""
        found = self.ask_each(
            cameras, lambda camera: script(_GROUP_SPANS, [key(camera, "clips"), *watchers_of(camera)])
        )
        return {
            camera: {
                group.decode(errors="replace"): max(0, parse_id(newest)[0] - parse_id(oldest)[0]) / 1000
                for group, oldest, newest in sorted(groups, key=lambda each: parse_id(each[1]), reverse=True)
            }
            for camera, groups in found.items()
        }

    def close(self) -> None:
        self.connection.close()


def parse_note(entry: Entry) -> dict[str, Any] | None:
    try:
        data = json.loads(entry[1][b"data"])
        note = {"time_ns": parse_id(entry[0])[0] * 10**6, **data, "type": entry[1][b"type"].decode(), "id": entry[0]}
    except (KeyError, ValueError, TypeError, RecursionError):
        return None
    return note if is_note(note) else None
