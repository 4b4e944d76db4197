"""The `Store` that is Redis, with an archive behind it for what Redis no longer has."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgpack

from stillskip.records.archive import MARKER, whole_location
from stillskip.records.coverage.absences import FOR_EVER, Period
from stillskip.records.coverage.camera import joined
from stillskip.records.ids import Entry, parse_id
from stillskip.records.jpegs import Jpeg
from stillskip.records.problems import Report
from stillskip.records.stores.redis import RedisStore

if TYPE_CHECKING:
    from stillskip.records.archive.store import ArchiveStore


def unlinked(fields: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """A record that does not name the one before it, which an archive may have left out on purpose."""
    with suppress(KeyError, ValueError, TypeError):  # the reader reports that
        meta = {key: value for key, value in dict(msgpack.unpackb(fields[b"meta"])).items() if key != "previous"}
        return fields | {b"meta": msgpack.packb(meta | {"archived": True})}
    return fields


class JoinedStore:
    """A `Store` that reads Redis, and an archive for older data."""

    def __init__(self, redis: RedisStore, location: str, report: Report) -> None:
        self.redis, self._location, self._report = redis, location, report
        self._archived: ArchiveStore | None = None
        self.growing, self.entries_after, self.spans = True, redis.entries_after, redis.spans  # as in Redis alone
        self.group_consumer, self.watch_states, self.close = redis.group_consumer, redis.watch_states, redis.close

    @property
    def archived(self) -> "ArchiveStore | None":
        """None until an archiver has made it."""
        if self._archived is None:
            from stillskip.records.archive.files import Files
            from stillskip.records.archive.store import ArchiveStore

            if Files(whole_location(self._location)).read(MARKER) is not None:
                self._archived = ArchiveStore(self._location, self._report)
        return self._archived

    def cameras(self) -> list[str]:
        return sorted({*self.redis.cameras(), *(self.archived.cameras() if self.archived else ())})

    def newest(self, camera: str, at_most: str = "+") -> str | None:
        return self.redis.newest(camera, at_most) or (self.archived.newest(camera, at_most) if self.archived else None)

    def entries(self, camera: str, first: str, last: str) -> Iterator[Entry]:
        recent = self.redis.entries(camera, first, last)
        head = next(recent, None)
        if self.archived and (head is None or head[0] != first):
            for entry, fields in self.archived.entries(camera, first, head[0] if head else last):
                if head is None or parse_id(entry) < parse_id(head[0]):
                    yield entry, fields
        if head:
            yield head[0], unlinked(head[1]) if self.archived else head[1]
            yield from recent

    def coverage(self, camera: str, since_ns: int | None, until_ns: int | None) -> list[Period]:
        """Redis is asked only about what follows the archive's last record."""
        if self.archived is None or not (old := self.archived.coverage(camera, since_ns, until_ns)):
            return self.redis.coverage(camera, since_ns, until_ns)
        from stillskip.records.archive.store import in_sequence

        settled_ns = max((each.until_ns for each in old if each.kind == "recorded"), default=old[0].since_ns)
        new = [each for each in self.redis.coverage(camera, settled_ns, until_ns) if each.kind != "expired"]
        periods = [*joined(old, 0, new[0].since_ns if new else FOR_EVER), *new]
        return joined(in_sequence(periods), 0, FOR_EVER)

    def picture(self, camera: str, time_ns: int) -> Jpeg | None:
        recent = self.redis.picture(camera, time_ns)
        return recent or (self.archived.picture(camera, time_ns) if self.archived else None)

    def pictures(self, camera: str, since_ns: int, until_ns: int) -> Iterator[Jpeg]:
        recent = self.redis.pictures(camera, since_ns, until_ns)
        head = next(recent, None)
        if self.archived:
            yield from self.archived.pictures(camera, since_ns, head.time_ns - 1 if head else until_ns)
        yield from [head] if head else []
        yield from recent

    def picture_times(self, camera: str, since_ns: int, until_ns: int) -> list[int]:
        recent = self.redis.picture_times(camera, since_ns, until_ns)
        if self.archived is None:
            return recent
        return self.archived.picture_times(camera, since_ns, recent[0] - 10**6 if recent else until_ns) + recent

    def notes(self, camera: str, stream: str, since_ns: int | None = None) -> list[dict[str, Any]]:
        old = self.archived.notes(camera, stream, since_ns) if self.archived else []
        known_by = "time_ns" if stream == "captions" else "id"
        notes = {note[known_by]: note for note in (*old, *self.redis.notes(camera, stream, since_ns))}
        return list(notes.values())
