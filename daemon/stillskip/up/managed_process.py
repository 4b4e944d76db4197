"""One of the processes that `up` keeps running."""

import asyncio
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

import structlog

from stillskip.errors import ConfigError, StillskipError
from stillskip.runtime.process import bound
from stillskip.runtime.retry import Backoff
from stillskip.runtime.systemd import request_reload

log = structlog.get_logger()

_BACKOFF, _SETTLED_S = Backoff(0.5, 60), 60.0
_STOP_S = 12.0
_READY_S, _RELOAD_S = 15.0, 24.0  # two parts must fit into the time that `stillskip reload` waits


class Part:
    def __init__(self, name: str, command: list[str], environment: Mapping[str, str], speaks: bool = False) -> None:
        """Its log is ours. If it `speaks`, so is its output."""
        self.name, self._command, self._environment, self._speaks = name, command, environment, speaks
        self.problem: str | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._stopping = False
        self._ready, self._was_ready = asyncio.Event(), False
        # It reports to us as it would to systemd.
        self._reports = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._reports.bind("")
        self._address = self._reports.getsockname().decode().replace("\0", "@")

    def _hear(self) -> None:
        if b"READY=1" in self._reports.recv(4096):
            self._ready.set()
            self._was_ready = True

    async def keep_running(self, needed: bool = False) -> None:
        """Until it is stopped. If it is `needed`, a configuration that it refuses at the start ends everything."""
        failures = 0
        asyncio.get_running_loop().add_reader(self._reports, self._hear)
        while not self._stopping:
            started_at = time.monotonic()
            # A group of its own, so that Ctrl-C reaches only us, and the parts stop in order. In a session of its
            # own, the scheduler would give it an equal share of the CPU whatever its niceness.
            self._process = await asyncio.create_subprocess_exec(
                *bound(self._command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=None if self._speaks else asyncio.subprocess.DEVNULL,
                env={**self._environment, "NOTIFY_SOCKET": self._address},
                process_group=0,
            )
            settling = asyncio.get_running_loop().call_later(10, setattr, self, "problem", None)
            code = await self._process.wait()
            settling.cancel()
            self._ready.clear()
            if self._stopping:
                return
            if needed and not self._was_ready and code == ConfigError.exit_code:
                raise ConfigError(f"the {self.name} refuses the configuration; its message is above")
            failures = 1 if time.monotonic() - started_at > _SETTLED_S else failures + 1
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with code {code}"
            self.problem = f"the {self.name} {how}, and is being started again; see the log"
            log.error(f"the {self.name} {how}; starting it again", failures=failures)
            await asyncio.sleep(_BACKOFF.delay_s(failures))

    async def reload(self) -> None:
        """Raises unless it has applied its file. One that is still starting would die of the signal."""
        try:
            await asyncio.wait_for(self._ready.wait(), _READY_S)
        except TimeoutError:
            raise StillskipError("it is still starting; try again") from None
        assert self._process is not None
        await asyncio.to_thread(request_reload, self._process.pid, _RELOAD_S)

    def _send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self._process:
                self._process.send_signal(number)

    async def stop(self) -> None:
        self._stopping = True
        if self._process is None:
            return
        self._send(signal.SIGTERM)
        try:
            await asyncio.wait_for(self._process.wait(), _STOP_S)
        except TimeoutError:
            log.error(f"the {self.name} did not stop in time, and is killed")
            self._send(signal.SIGKILL)
            await self._process.wait()
