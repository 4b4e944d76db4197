"""The blocking reader."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, Self

from stillskip import limits
from stillskip.errors import RecordError
from stillskip.records.archive import is_archive
from stillskip.records.archive.joined import JoinedStore
from stillskip.records.coverage.absences import Period
from stillskip.records.group import Group
from stillskip.records.ids import parse_id
from stillskip.records.problems import Continuity, Report, log_problem, verified
from stillskip.records.record import Record
from stillskip.records.scores import Span, newest_readings, scores_stream
from stillskip.records.stores.base import Store
from stillskip.records.stores.export import ExportStore
from stillskip.records.stores.redis import RedisStore
from stillskip.records.stores.waiting import Waiting
from stillskip.records.watched_range import WatchedRange
from stillskip.units import to_ns

Cameras = str | Sequence[str] | None
Moment = datetime | int | None


class Reader:
    """Verified records from Redis, an archive, or the folder that `stillskip export` wrote.

    Holes, trimmed entries and damaged records go to `on_problem`, which by default logs a warning.
    Wherever cameras are named, None means all, including those that appear later.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | RedisStore = "redis://localhost:6379",
        on_problem: Report = log_problem,
        archive: str | None = None,
    ) -> None:
        """With Redis and an `archive`, what has left the one is read from the other."""
        self._report = on_problem
        self.store: Store
        if isinstance(source, RedisStore):
            self.store = source
        elif isinstance(source, str) and "://" in source and not source.startswith("s3://"):
            self.store = JoinedStore(RedisStore(source), archive, on_problem) if archive else RedisStore(source)
        elif is_archive(source):
            from stillskip.records.archive.store import ArchiveStore

            self.store = ArchiveStore(source, on_problem)
        else:
            self.store = ExportStore(source, on_problem)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def cameras(self) -> list[str]:
        return self.store.cameras()

    def _chosen(self, cameras: Cameras) -> Callable[[], list[str]]:
        if cameras is None:
            return self.cameras
        names = [limits.check_name(name) for name in ([cameras] if isinstance(cameras, str) else cameras)]
        return lambda: names

    def range(self, camera: str, since: Moment = None, until: Moment = None) -> Iterator[Record]:
        """The records with a step in the range, given as datetimes or UTC nanoseconds."""
        since_ns, until_ns = to_ns(since), to_ns(until)
        start = str(max(0, since_ns or 0) // 10**6)
        # An id is the time of a clip's first step, so the clip before the start may reach into the range.
        first = self.store.newest(limits.check_name(camera), start) if since_ns else None
        continuity = Continuity(camera, first or start, self._report)
        last = "+" if until_ns is None else str(max(0, until_ns) // 10**6)
        for entry, fields in self.store.entries(camera, first or start, last):
            record = continuity.check(entry, fields)
            if record and record.time_ns[-1] >= (since_ns or 0) and (until_ns is None or record.time_ns[0] <= until_ns):
                yield record

    def follow(self, cameras: Cameras = None, start: str = "$", idle_s: float | None = None) -> Iterator[Record]:
        """Records as they come, after the id `start`: `"$"` is now and `"0"` the beginning.

        It rides out Redis outages. It ends after `idle_s` without a record, if given, or at an export's end.
        """
        return (record for record in self.poll(cameras, start, idle_s) if record)

    def poll(self, cameras: Cameras = None, start: str = "$", idle_s: float | None = None) -> Iterator[Record | None]:
        """Like `follow`, but also yields None at least every second while nothing comes."""
        chosen, store = self._chosen(cameras), self.store
        if start != "$":
            parse_id(start)
        elif not store.growing:  # nothing would ever come after now
            start = "0"
        # Settled now and not at the first `next`, so that nothing published in between is missed.
        starts = {camera: (store.newest(camera) or "") if start == "$" else start for camera in chosen()}
        return self._poll(chosen, starts, "0" if start == "$" else start, idle_s)

    def _poll(
        self, chosen: Callable[[], list[str]], starts: dict[str, str], later: str, idle_s: float | None
    ) -> Iterator[Record | None]:
        now = str(time.time_ns() // 10**6)
        followed = {camera: Continuity(camera, start or now, self._report) for camera, start in starts.items()}
        positions = {camera: start or "0" for camera, start in starts.items()}
        waiting, listed_at = Waiting(idle_s if self.store.growing else None), time.monotonic()
        while not waiting.timed_out:
            entries = []
            with waiting.attempt():
                if time.monotonic() - listed_at > 1:
                    for camera in set(chosen()) - set(followed):
                        followed[camera], positions[camera] = Continuity(camera, later, self._report), later
                    listed_at = time.monotonic()
                entries = self.store.entries_after(positions)
            if not entries and not self.store.growing:
                return
            for camera, (entry, fields) in entries:
                positions[camera] = entry
                yield followed[camera].check(entry, fields)
                waiting.restart()
            yield None

    def group(
        self,
        name: str,
        cameras: Cameras = None,
        consumer: str | None = None,
        start: str = "0",
        reclaim_after_s: float = 60,
    ) -> Group:
        """Joins a consumer group, creating it at `start` if it is new."""
        group_consumer = self.store.group_consumer(name, consumer, start, reclaim_after_s)
        return Group(group_consumer, self._chosen(cameras), self._report)

    def get(self, camera: str, entry: str) -> Record | None:
        found = next(self.store.entries(limits.check_name(camera), entry, entry), None)
        return verified(camera, *found, self._report) if found else None

    def latest(self, camera: str) -> Record | None:
        entry = self.store.newest(limits.check_name(camera))
        return self.get(camera, entry) if entry else None

    def resolve(self, record: Record) -> Record:
        """`record` if it has rows, or else the record that it repeats."""
        if record.same_as is None or not record.still:
            return record
        base = self.get(record.camera, record.same_as)
        if base is None or base.still or base.hash != record.meta.get("same_hash", base.hash):
            raise RecordError(f"{record.id} repeats {record.same_as}, which is no longer there")
        return base

    def events(self, camera: str, since: Moment = None) -> list[dict[str, Any]]:
        """Online, offline and gap events written since then: each its `data`, with `type` and `id`."""
        return self.store.notes(limits.check_name(camera), "events", to_ns(since))

    def coverage(self, camera: str, since: Moment = None, until: Moment = None) -> list[Period]:
        """The coverage: periods in order, each beginning where the last one ends.

        It begins when the camera was added, and ends now, or where the clip that is still open begins.
        """
        return self.store.coverage(limits.check_name(camera), to_ns(since), to_ns(until))

    def watched(self, camera: str, watch: str, since: Moment = None, until: Moment = None) -> list[Period]:
        """One watch's coverage, from when it was made. `watch` is its id, its name or its question."""
        return WatchedRange(self.store, limits.check_name(camera), to_ns(since), to_ns(until)).watched(watch)

    def picture(self, camera: str, time_ns: datetime | int) -> bytes | None:
        """The JPEG that was current then, if the camera keeps pictures."""
        found = self.store.picture(limits.check_name(camera), max(0, to_ns(time_ns) or 0))
        return found.data if found else None

    def alerts(self, camera: str, since: Moment = None) -> list[dict[str, Any]]:
        return self.store.notes(limits.check_name(camera), "alerts", to_ns(since))

    def scores(
        self,
        camera: str,
        question: str,
        zone: str | None = None,
        choices: Sequence[str] = (),
        since: Moment = None,
        until: Moment = None,
        *,
        negate: bool = False,
        all: Sequence[Any] = (),
        schema: dict[str, Any] | None = None,
    ) -> list[Span]:
        """What watches with this question have read off the camera, in the order of time."""
        since_ns, until_ns = to_ns(since) or 0, to_ns(until) or math.inf
        stream = scores_stream(question, zone, choices, negate, all, schema)
        spans = self.store.spans(limits.check_name(camera), stream)
        return newest_readings(span for span in spans if span.until_ns >= since_ns and span.time_ns <= until_ns)
