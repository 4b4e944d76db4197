"""The Redis that `up` runs for itself. It syncs each write before it answers, so a power cut loses none of those."""

import asyncio
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from stillskip.coord import Connection
from stillskip.errors import RedisUnavailable
from stillskip.runtime import Service, child_environment, log
from stillskip.runtime.programs import redis_command
from stillskip.up.managed_process import ManagedProcess

_OPTIONS = ("--appendonly", "yes", "--appendfsync", "always", "--logfile", "log", "--loglevel", "warning")
_START_S, _PING_S = 300, 0.2  # it has to load what it has stored
_TRIES = 2  # the second follows a repair


class OwnRedis:
    """A Redis server in the state folder, kept running."""

    def __init__(self, socket: Path, folder: Path, url: str) -> None:
        """It may have to fetch the program."""
        self._folder, self._connection = folder, Connection(url)
        self._command = [*redis_command(socket, folder), *_OPTIONS]
        self.process = ManagedProcess("Redis server", self._command, child_environment())
        self._failed_starts, self._answered = 0, False

    def _last_words(self) -> str:
        with suppress(OSError, IndexError):
            return (self._folder / "log").read_text(errors="replace").splitlines()[-1].partition(" # ")[2]
        return ""

    def _repair(self) -> None:
        """A power cut may leave zeros after the last write that was acknowledged, and Redis then refuses the file."""
        journals = sorted(self._folder.glob("*/*.incr.aof"), key=lambda path: path.stat().st_mtime)
        if not journals or "Bad file format" not in self._last_words():
            return
        journal, checker = journals[-1], Path(self._command[0]).with_name("redis-check-aof")
        size = journal.stat().st_size
        shutil.copyfile(journal, kept := self._folder / "damaged.aof")
        subprocess.run([checker, "--fix", journal], input=b"y\n", capture_output=True, check=True)
        log.error(
            "the end of Redis's journal was damaged, and is cut off",
            bytes=size - journal.stat().st_size,
            copy=str(kept),
        )

    async def _mend(self) -> None:
        self._failed_starts, self._answered = 0 if self._answered else self._failed_starts + 1, False
        try:
            await asyncio.to_thread(self._repair)
        except (OSError, subprocess.CalledProcessError) as error:
            log.error("cannot repair Redis's journal", error=str(error))

    def _ping(self) -> bool:
        with suppress(RedisUnavailable):
            self._connection.ping()
            return True
        return False

    async def _keep_pinging(self) -> None:
        while True:
            if await asyncio.to_thread(self._ping):
                self._answered = True
                self.process.heard(ready=True)
            await asyncio.sleep(1 if self.process.ready.is_set() else _PING_S)

    async def start(self, service: Service) -> None:
        service.start_task(self.process.keep_running(mend=self._mend))
        service.start_task(self._keep_pinging())
        for _ in range(round(_START_S / _PING_S)):
            if self.process.ready.is_set():
                return
            if self._failed_starts >= _TRIES:
                break
            await asyncio.sleep(_PING_S)
        raise RedisUnavailable(f"its own Redis does not start: {self._last_words()}; see {self._folder / 'log'}")
