"""The one supervisor of child processes: how one is started, measured, ended, and started again."""

import asyncio
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NoReturn

import psutil

from stillskip.runtime.logs import log
from stillskip.runtime.process import bound
from stillskip.runtime.retry import Backoff, Retry

_BACKOFF = Backoff(0.5, 60)
_STEADY_S = 60.0  # a child that lasted this long starts the backoff afresh


class ChildProcess:
    """One run of a program. Start it on the main thread: the kernel kills it when the thread that started it ends."""

    def __init__(
        self, command: list[str], environment: Mapping[str, str], descriptors: Sequence[int] = (), quiet: bool = False
    ) -> None:
        """It inherits `descriptors` and our stderr, and unless it is `quiet`, our stdout."""
        # A group of its own, so that Ctrl-C reaches only us, and children stop in order. In a session of its own, the
        # scheduler would give it an equal share of the CPU whatever its niceness.
        self._process = subprocess.Popen(
            bound(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else None,
            pass_fds=descriptors,
            env=environment,
            process_group=0,
        )
        self.pid = self._process.pid
        self._stats = psutil.Process(self.pid)
        self._killed_because = ""

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def cpu_s(self) -> float:
        try:
            return sum(self._stats.cpu_times()[:2])
        except psutil.Error:
            return 0.0

    @property
    def is_suspended(self) -> bool:
        try:
            return self._stats.status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def resident_bytes(self) -> int:
        try:
            return self._stats.memory_info().rss
        except psutil.Error:
            return 0

    def kill(self, reason: str = "was ended") -> None:
        self._killed_because = self._killed_because or reason
        self._process.kill()

    async def ended(self, poll_s: float = 0.1) -> str:
        """Waits for its end, and says what became of it, as in "the worker crashed (SIGSEGV)"."""
        while (code := self.exit_code) is None:  # noqa: ASYNC110 (asyncio could watch only a child that it started)
            await asyncio.sleep(poll_s)
        return self._killed_because or (
            f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"
        )

    async def stop(self, grace_s: float) -> bool:
        """SIGTERM, and after `grace_s` SIGKILL. False if that was needed."""
        self._process.terminate()
        try:
            await asyncio.wait_for(self.ended(), grace_s)
        except TimeoutError:
            self.kill()
            await self.ended()
        return not self._killed_because


async def keep_running(
    name: str, run_once: Callable[[], Awaitable[str]], backoff: Backoff = _BACKOFF, steady_s: float = _STEADY_S
) -> NoReturn:
    """`run_once` starts a child, and returns what became of it. It raises to give up."""
    retry = Retry(backoff)
    while True:
        started_at = time.monotonic()
        fate = await run_once()
        if time.monotonic() - started_at > steady_s:
            retry.succeeded()
        log.error(f"the {name} {fate}, and is replaced")
        await asyncio.sleep(retry.failed())
