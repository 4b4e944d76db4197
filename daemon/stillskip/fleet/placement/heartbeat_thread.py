"""The thread that follows the stored cameras, and in a fleet keeps this daemon among the members."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog

from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.placement.members import BEAT_S, Member
from stillskip.fleet.placement.share import Seat
from stillskip.fleet.store.config_store import Fleet
from stillskip.runtime.threads import start_thread

log = structlog.get_logger()


class Follower:
    """It does not wait for the event loop, so a busy daemon is not taken for a dead one."""

    def __init__(self, fleet: Fleet, seat: Seat | None, member: Callable[[], Member]) -> None:
        self._fleet, self._seat, self._member = fleet, seat, member
        self.problem: str | None = None
        self.turned = asyncio.Event()  # after every turn
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def start(self) -> None:
        start_thread("fleet", self._run, asyncio.get_running_loop())

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopped.is_set():
            self.turn()
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.turned.set)
            self._stopped.wait(BEAT_S)

    def turn(self) -> None:
        with self._lock:
            if self._stopped.is_set():
                return
            problem = None
            try:
                problem = self._sync()
                if self._seat:
                    self._seat.beat(self._member())
            except RedisUnavailable as error:
                problem = str(error)
            # Without a fleet, the cameras' own writes say what is wrong with Redis.
            if self._seat and bool(problem) != bool(self.problem):
                if problem:
                    log.error("cannot follow the fleet; the cameras stay as they are", error=problem)
                else:
                    log.info("following the fleet again")
            self.problem = problem if self._seat else None

    def _sync(self) -> str | None:
        try:
            self._fleet.sync()
        except RedisUnavailable:
            raise
        except StillskipError as error:  # its own file waited for Redis, and is refused
            return str(error)
        return None

    def leave(self) -> None:
        self._stopped.set()
        if self._seat:
            with self._lock:
                self._seat.members.leave(self._seat.name)
