"""One of the processes that `up` keeps running."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping

from stillskip.errors import ConfigError, StillskipError
from stillskip.runtime import Backoff, PartlyReloaded, log
from stillskip.runtime.children import ChildProcess, keep_running
from stillskip.runtime.systemd import request_reload
from stillskip.up.config_copy import ConfigCopy, ConfigVersion

_BACKOFF, _STEADY_S, _STOP_S = Backoff(0.5, 15.0), 10.0, 12.0
_READY_S, _RELOAD_S = 15.0, 24.0  # two processes must fit into the time that `stillskip reload` waits
# Seconds without a sign of life: until that is a problem; until it is replaced if it uses no CPU; and even if it does.
_SILENT_S, _FROZEN_S, _STUCK_S = 4, 10, 120


class ManagedProcess:
    """A child that is replaced whenever it ends or freezes. It reports to us as it would to systemd."""

    def __init__(
        self,
        name: str,
        command: list[str],
        environment: Mapping[str, str],
        config: ConfigVersion | None = None,
        quiet: bool = True,
    ) -> None:
        self.name, self._command, self._quiet = name, command, quiet
        self.ready = asyncio.Event()
        self.fate: str | None = None  # of the last one, until this one is ready
        self._child: ChildProcess | None = None
        self._config = ConfigCopy(config) if config else None
        self._started_with: ConfigVersion | None = None  # the last that it has become ready with
        self._was_ready = False
        self._own_problem = self._last_words = ""
        self._silent_s = 0
        self._reports = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._reports.bind("")
        self._environment = {**environment, "NOTIFY_SOCKET": self._reports.getsockname().decode().replace("\0", "@")}
        self._environment |= self._config.variables if self._config else {}

    @property
    def failure(self) -> str | None:
        """Why it does no work at all."""
        if self.fate:
            return f"the {self.name} {self.fate}, and is being started again"
        return f"the {self.name} does not answer" if self.ready.is_set() and self._silent_s >= _SILENT_S else None

    @property
    def problem(self) -> str | None:
        """What it says of itself."""
        return self._own_problem or None

    def heard(self, ready: bool = False) -> None:
        """It has given a sign of life."""
        self._silent_s = 0
        if ready:
            self.ready.set()
            self.fate, self._was_ready = None, True

    def _hear(self) -> None:
        lines = self._reports.recv(65536).decode(errors="replace").splitlines()
        fields = {name: value for name, _, value in (line.partition("=") for line in lines)}
        if "READY" in fields:
            self.heard(ready=True)
            self._own_problem, self._started_with = "", self._config.version if self._config else None
        if "X_ALIVE" in fields:
            self.heard()
            self._own_problem = fields["X_ALIVE"]
        if "X_FAILED" in fields:
            self._last_words = fields.get("STATUS", "")

    async def _watch(self, child: ChildProcess) -> None:
        """It counts its own seconds, so that a pause of the whole machine is held against no child."""
        idle_s, cpu_s = 0, child.cpu_s()
        while True:
            await asyncio.sleep(1)
            earlier_s, cpu_s = cpu_s, child.cpu_s()
            self._silent_s += 1
            idle_s = idle_s + 1 if cpu_s == earlier_s and self._silent_s > 1 else 0
            is_frozen = idle_s >= _FROZEN_S and (self.ready.is_set() or child.is_suspended)
            if is_frozen or (self.ready.is_set() and self._silent_s >= _STUCK_S):
                child.kill("froze")

    async def _run_once(self, needed: bool) -> str:
        config, self._silent_s, self._last_words = self._config, 0, ""
        self._child = child = ChildProcess(
            self._command, self._environment, [config.descriptor] if config else [], self._quiet
        )
        watching = asyncio.create_task(self._watch(child))
        try:
            fate = await child.ended()
        finally:
            watching.cancel()
        refuses = child.exit_code == ConfigError.exit_code and not self.ready.is_set()
        if refuses and needed and not self._was_ready:
            raise ConfigError(f"the {self.name} refuses the configuration: {self._last_words}")
        if refuses and config and self._started_with not in (None, config.version):
            log.error(f"the {self.name} cannot start with the settings that it reloaded, and gets the earlier ones")
            config.write(self._started_with or config.version)
        self.ready.clear()
        self.fate, self._own_problem = f"{fate} ({self._last_words})" if self._last_words else fate, ""
        return self.fate

    async def keep_running(self, needed: bool = False, mend: Callable[[], Awaitable[None]] | None = None) -> None:
        """Until it is cancelled. If it is `needed`, a configuration that it refuses at the start ends everything.

        `mend` is called before each further run.
        """

        async def run_once() -> str:
            if mend and self._child:
                await mend()
            return await self._run_once(needed)

        asyncio.get_running_loop().add_reader(self._reports, self._hear)
        await keep_running(self.name, run_once, _BACKOFF, _STEADY_S)

    def configure(self, version: ConfigVersion | None) -> None:
        """For its next start."""
        if self._config and version:
            self._config.write(version)

    async def reload(self, version: ConfigVersion | None) -> None:
        """Raises unless it has applied that. One that is still starting would die of the signal."""
        try:
            await asyncio.wait_for(self.ready.wait(), _READY_S)
        except TimeoutError:
            raise StillskipError("it is still starting; try again") from None
        assert self._child is not None
        earlier = self._config.version if self._config else None
        self.configure(version)
        try:
            await asyncio.to_thread(request_reload, self._child.pid, _RELOAD_S)
        except StillskipError as error:
            if not isinstance(error, PartlyReloaded):  # what is stored by now is the new one
                self.configure(earlier)
            raise

    async def stop(self) -> None:
        if self._child and not await self._child.stop(_STOP_S):
            log.error(f"the {self.name} did not stop in time, and was killed")
