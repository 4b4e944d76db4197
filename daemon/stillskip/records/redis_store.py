"""The `Store` that is Redis."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from stillskip import limits
from stillskip.records.connection import Connection
from stillskip.records.keys import CAMERAS, key, parse_id
from stillskip.records.membership import Membership
from stillskip.records.store import Entry
from stillskip.records.streams import newest_id, read_streams

PAGE = 4  # records are large, and Redis buffers a whole reply


class RedisStore:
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

    def entries_after(self, positions: Mapping[str, str]) -> list[tuple[str, Entry]]:
        return read_streams(
            self.connection, positions, lambda client, streams, **wait: client.xread(streams, PAGE, **wait)
        )

    def membership(self, group: str, consumer: str | None, start: str, reclaim_after_s: float) -> Membership:
        return Membership(self.connection, group, consumer, start, reclaim_after_s)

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
