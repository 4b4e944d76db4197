"""The asyncio reader. It runs the blocking one on threads, which also keeps hashing off the event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, Self

from stillskip.records.absences import Period
from stillskip.records.group import Group
from stillskip.records.problems import Report, log_problem
from stillskip.records.reader import Cameras, Moment, Reader
from stillskip.records.record import Record
from stillskip.records.scores import Span

_END: Any = object()


async def _iterate(start: Callable[[], Iterator[Record | None]]) -> AsyncIterator[Record]:
    # A thread of its own: waiting readers must not fill the loop's shared pool.
    loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1, "stillskip reader")
    try:
        records = await loop.run_in_executor(thread, start)
        while (record := await loop.run_in_executor(thread, next, records, _END)) is not _END:
            if record:
                yield record
    finally:
        thread.shutdown(wait=False)


class AsyncGroup:
    """A `Group`, awaited."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def __aiter__(self) -> AsyncIterator[Record]:
        return self.records()

    def records(self, idle_s: float | None = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._group.poll(idle_s))

    async def reclaim(self) -> list[Record]:
        return await asyncio.to_thread(self._group.reclaim)

    async def ack(self, record: Record) -> None:
        await asyncio.to_thread(self._group.ack, record)

    async def hold(self, record: Record) -> None:
        await asyncio.to_thread(self._group.hold, record)


class AsyncReader:
    """A `Reader`, awaited. `on_problem` is called on a reading thread."""

    def __init__(
        self,
        source: str | os.PathLike[str] = "redis://localhost:6379",
        on_problem: Report = log_problem,
        archive: str | None = None,
    ) -> None:
        self._reader = Reader(source, on_problem, archive)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self._reader.close)

    async def cameras(self) -> list[str]:
        return await asyncio.to_thread(self._reader.cameras)

    def range(self, camera: str, since: Moment = None, until: Moment = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._reader.range(camera, since, until))

    def follow(self, cameras: Cameras = None, start: str = "$", idle_s: float | None = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._reader.poll(cameras, start, idle_s))

    async def group(
        self,
        name: str,
        cameras: Cameras = None,
        consumer: str | None = None,
        start: str = "0",
        reclaim_after_s: float = 60,
    ) -> AsyncGroup:
        return AsyncGroup(await asyncio.to_thread(self._reader.group, name, cameras, consumer, start, reclaim_after_s))

    async def get(self, camera: str, entry: str) -> Record | None:
        return await asyncio.to_thread(self._reader.get, camera, entry)

    async def latest(self, camera: str) -> Record | None:
        return await asyncio.to_thread(self._reader.latest, camera)

    async def resolve(self, record: Record) -> Record:
        return await asyncio.to_thread(self._reader.resolve, record)

    async def events(self, camera: str, since: Moment = None) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._reader.events, camera, since)

    async def coverage(self, camera: str, since: Moment = None, until: Moment = None) -> list[Period]:
        return await asyncio.to_thread(self._reader.coverage, camera, since, until)

    async def picture(self, camera: str, time_ns: datetime | int) -> bytes | None:
        return await asyncio.to_thread(self._reader.picture, camera, time_ns)

    async def alerts(self, camera: str, since: Moment = None) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self._reader.alerts, camera, since)

    async def scores(
        self,
        camera: str,
        question: str,
        zone: str | None = None,
        choices: Sequence[str] = (),
        since: Moment = None,
        until: Moment = None,
    ) -> list[Span]:
        return await asyncio.to_thread(self._reader.scores, camera, question, zone, choices, since, until)
