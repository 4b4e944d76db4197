"""The thread that follows the stored cameras, and in a fleet keeps this daemon among the members."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.placement.load_report import LoadReport
from stillskip.fleet.placement.members import HEARTBEAT_S, Member
from stillskip.fleet.placement.share import Placement
from stillskip.fleet.store import ConfigStore
from stillskip.runtime import log, start_thread


class HeartbeatThread:
    """The thread that sends a daemon's heartbeats.

    It does not wait for the event loop, so a busy daemon is not taken for a dead one.
    """

    def __init__(
        self, fleet: ConfigStore, placement: Placement | None, member: Callable[[], Member], load: LoadReport
    ) -> None:
        self._fleet, self._placement, self._member, self._load = fleet, placement, member, load
        self.problem: str | None = None
        self.beaten = asyncio.Event()  # after every turn
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def start(self) -> None:
        start_thread("fleet", self._run, asyncio.get_running_loop())

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._stopped.is_set():
            self.beat_now()
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.beaten.set)
            self._stopped.wait(HEARTBEAT_S)

    def beat_now(self) -> None:
        with self._lock:
            if self._stopped.is_set():
                return
            problem = None
            try:
                problem = self._sync()
                if self._placement:
                    self._placement.heartbeat(self._member(), self._load.take())
            except RedisUnavailable as error:
                problem = str(error)
            # Without a fleet, the cameras' own writes say what is wrong with Redis.
            if self._placement and bool(problem) != bool(self.problem):
                if problem:
                    log.error("cannot follow the fleet; the cameras stay as they are", error=problem)
                else:
                    log.info("following the fleet again")
            self.problem = problem if self._placement else None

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
        if self._placement:
            with self._lock:
                self._placement.members.leave(self._placement.name)
