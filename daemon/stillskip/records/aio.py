"""The asyncio reader. It runs the blocking one on threads, which also keeps hashing off the event loop."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from stillskip.records.group import Group
from stillskip.records.problems import Report, log_problem
from stillskip.records.reader import Cameras, Moment, Reader
from stillskip.records.record import Record

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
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


def _awaited(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    """A blocking method as a coroutine, with the same arguments and docstring."""

    async def call(self: Any, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        return await asyncio.to_thread(method, self._blocking, *arguments, **named)

    return update_wrapper(call, method)


class AsyncGroup:
    """A `Group`, awaited."""

    def __init__(self, group: Group) -> None:
        self._blocking = group

    def __aiter__(self) -> AsyncIterator[Record]:
        return self.records()

    def records(self, idle_s: float | None = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._blocking.poll(idle_s))

    reclaim, ack, hold = _awaited(Group.reclaim), _awaited(Group.ack), _awaited(Group.hold)


class AsyncReader:
    """A `Reader`, awaited. `on_problem` is called on a reading thread."""

    def __init__(
        self,
        source: str | os.PathLike[str] = "redis://localhost:6379",
        on_problem: Report = log_problem,
        archive: str | None = None,
    ) -> None:
        self._blocking = Reader(source, on_problem, archive)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.close()

    def range(self, camera: str, since: Moment = None, until: Moment = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._blocking.range(camera, since, until))

    def follow(self, cameras: Cameras = None, start: str = "$", idle_s: float | None = None) -> AsyncIterator[Record]:
        return _iterate(lambda: self._blocking.poll(cameras, start, idle_s))

    async def group(
        self,
        name: str,
        cameras: Cameras = None,
        consumer: str | None = None,
        start: str = "0",
        reclaim_after_s: float = 60,
    ) -> AsyncGroup:
        return AsyncGroup(
            await asyncio.to_thread(self._blocking.group, name, cameras, consumer, start, reclaim_after_s)
        )

    close, cameras = _awaited(Reader.close), _awaited(Reader.cameras)
    get, latest, resolve = _awaited(Reader.get), _awaited(Reader.latest), _awaited(Reader.resolve)
    events, coverage, picture = _awaited(Reader.events), _awaited(Reader.coverage), _awaited(Reader.picture)
    alerts, scores, watched = _awaited(Reader.alerts), _awaited(Reader.scores), _awaited(Reader.watched)
