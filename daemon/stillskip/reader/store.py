"""The few questions that a reader asks of Redis."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stillskip import limits
from stillskip.wire.connection import Connection
from stillskip.wire.keys import CAMERAS, key, parse_id

Entry = tuple[str, dict[bytes, bytes]]
BLOCK_S = 0.5
PAGE = 4  # records are large, and Redis buffers a whole reply

# Answers inside Redis, so that asking about a record does not fetch its rows.
_NEWEST = """#!lua flags=no-writes
local found = redis.call('XREVRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', 1)[1]
return found and found[1]
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        self.connection = Connection(url)

    def cameras(self) -> list[str]:
        with self.connection.use() as client:
            return sorted(filter(limits.is_name, (name.decode(errors="replace") for name in client.smembers(CAMERAS))))

    def newest(self, camera: str, at_most: str = "+", at_least: str = "-") -> str | None:
        entry = self.connection.run(_NEWEST, [key(camera, "clips")], [at_most, at_least])
        return entry.decode() if entry else None

    def entries(self, camera: str, first: str, last: str, stream: str = "clips", page: int = PAGE) -> Iterator[Entry]:
        while True:
            with self.connection.use() as client:
                found = client.xrange(key(camera, stream), first, last, count=page)
            for entry, fields in found:
                first = f"({entry.decode()}"
                yield entry.decode(), fields
            if len(found) < page:
                return

    def wait(
        self, cameras: Mapping[str, str], read: Callable[..., Any], stream: str = "clips"
    ) -> list[tuple[str, Entry]]:
        """Runs XREAD or XREADGROUP over several cameras' streams, waiting briefly if none has anything."""
        names = {key(camera, stream).encode(): camera for camera in cameras}
        streams = {name: cameras[camera] for name, camera in names.items()}
        with self.connection.use() as client:
            if streams and (self.connection.topology != "cluster" or len(streams) == 1):
                replies = read(client, streams, block=int(BLOCK_S * 1000)) or []
                return [(names[name], (entry.decode(), fields)) for name, found in replies for entry, fields in found]
            # In a Cluster one command cannot span hash slots, so poll each.
            pipeline = client.pipeline(transaction=False)
            for name, position in streams.items():
                read(pipeline, {name: position})
            results = pipeline.execute(raise_on_error=False)
            replies = [reply for result in results if isinstance(result, list) for reply in result]
            if not replies:
                for failure in (result for result in results if isinstance(result, Exception)):
                    raise failure
                time.sleep(BLOCK_S / 4)
        return [(names[name], (entry.decode(), fields)) for name, found in replies for entry, fields in found]

    def notes(
        self, camera: str, stream: str, since_ns: int | None = None, last: int | None = None
    ) -> list[dict[str, Any]]:
        """A stream of `type` and `data` entries, oldest first. Entries of any other shape are passed over."""
        if last is None:
            entries = list(self.entries(camera, str((since_ns or 0) // 10**6), "+", stream, page=1000))
        else:
            with self.connection.use() as client:
                entries = [
                    (entry.decode(), fields) for entry, fields in client.xrevrange(key(camera, stream), count=last)
                ][::-1]
        return [note for entry in entries if (note := parse_note(entry))]

    def group_lags(self, camera: str) -> dict[str, float]:
        """Per consumer group, seconds from its oldest unfinished record to the newest. Redis's `lag` miscounts."""
        name, lags = key(camera, "clips"), {}
        if (newest := self.newest(camera)) is None:
            return {}
        with self.connection.use() as client:
            for group in client.xinfo_groups(name):
                oldest = client.xpending(name, group["name"])["min"] if group["pending"] else group["last-delivered-id"]
                if parse_id(oldest) == (0, 0):
                    oldest = client.xrange(name, count=1)[0][0]
                lags[group["name"].decode(errors="replace")] = max(0, parse_id(newest)[0] - parse_id(oldest)[0]) / 1000
        return lags

    def close(self) -> None:
        self.connection.close()


def parse_note(entry: Entry) -> dict[str, Any] | None:
    try:
        data = json.loads(entry[1][b"data"])
        note = {"time_ns": parse_id(entry[0])[0] * 10**6, **data, "type": entry[1][b"type"].decode(), "id": entry[0]}
    except (KeyError, ValueError, TypeError, RecursionError):
        return None
    times = [note.get(name, 0) for name in ("time_ns", "since_ns", "until_ns")]
    return note if all(type(time) is int and 0 <= time < 2**63 for time in times) else None
