"""One of the processes that `up` keeps running."""

import asyncio
import socket
from collections.abc import Mapping

from stillskip.errors import ConfigError, StillskipError
from stillskip.runtime import log
from stillskip.runtime.children import ChildProcess, keep_running
from stillskip.runtime.systemd import request_reload

_SETTLED_S, _STOP_S = 10.0, 12.0
_READY_S, _RELOAD_S = 15.0, 24.0  # two processes must fit into the time that `stillskip reload` waits


class ManagedProcess:
    """A child that is started again whenever it ends. It reports to us as it would to systemd."""

    def __init__(self, name: str, command: list[str], environment: Mapping[str, str], quiet: bool = True) -> None:
        self.name, self._command, self._quiet = name, command, quiet
        self.problem: str | None = None
        self._child: ChildProcess | None = None
        self._ready, self._was_ready = asyncio.Event(), False
        self._reports = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._reports.bind("")
        self._environment = {**environment, "NOTIFY_SOCKET": self._reports.getsockname().decode().replace("\0", "@")}

    def _hear(self) -> None:
        if b"READY=1" in self._reports.recv(4096):
            self._ready.set()
            self._was_ready = True

    async def keep_running(self, needed: bool = False) -> None:
        """Until it is cancelled. If it is `needed`, a configuration that it refuses at the start ends everything."""
        loop = asyncio.get_running_loop()
        loop.add_reader(self._reports, self._hear)

        async def run_once() -> str:
            self._child = ChildProcess(self._command, self._environment, quiet=self._quiet)
            settling = loop.call_later(_SETTLED_S, setattr, self, "problem", None)
            fate = await self._child.ended()
            settling.cancel()
            self._ready.clear()
            if needed and not self._was_ready and self._child.exit_code == ConfigError.exit_code:
                raise ConfigError(f"the {self.name} refuses the configuration; its message is above")
            self.problem = f"the {self.name} {fate}, and is being started again; see the log"
            return fate

        await keep_running(self.name, run_once)

    async def reload(self) -> None:
        """Raises unless it has applied its file. One that is still starting would die of the signal."""
        try:
            await asyncio.wait_for(self._ready.wait(), _READY_S)
        except TimeoutError:
            raise StillskipError("it is still starting; try again") from None
        assert self._child is not None
        await asyncio.to_thread(request_reload, self._child.pid, _RELOAD_S)

    async def stop(self) -> None:
        if self._child and not await self._child.stop(_STOP_S):
            log.error(f"the {self.name} did not stop in time, and was killed")
