"""Starts Redis, the daemon, a worker and the archiver, serves the console, and stops them in order."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from stillskip.archive.embedder import fetch_search_model
from stillskip.config import Config, as_variables, configured_token, tls_context
from stillskip.console.auth.sessions import Sessions
from stillskip.console.standalone import Console
from stillskip.coord import Connection
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.fleet.store import DiskDocuments
from stillskip.models.checkpoint import Checkpoint
from stillskip.runtime import PartlyReloaded, Service, child_environment, log
from stillskip.runtime.health import PART_OF_UP
from stillskip.runtime.programs import redis_command
from stillskip.up.cameras import store_cameras
from stillskip.up.downloads import Download
from stillskip.up.managed_process import ManagedProcess
from stillskip.up.state_dir import StateDir

_REDIS_S = 120  # to load what it has stored
_OF_THIS_PROCESS = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Up:
    """The launcher of all processes on one machine.

    `load` reads the configuration, with the variables as they are then.
    """

    def __init__(self, service: Service, load: Callable[[], Config], sources: Mapping[str, str]) -> None:
        given = load()
        given.cameras()
        for name, source in sources.items():
            given.camera(name, {"source": source})
        if given.settings.http == "off" or given.settings.shard:
            raise ConfigError("up serves the console and runs every camera, so it takes neither http = off nor shard")
        tls_context(given.settings)
        self._state_dir, self._sources, self._load = StateDir(given.settings), sources, load
        os.environ.update(as_variables(self._state_dir.shared))
        self._service, self._config = service, load()
        settings = self._config.settings
        self._daemon = self._process("daemon", "run", "--http", "off")
        self._worker = self._process("worker", "watch", "--http", settings.worker_http, quiet=False)
        self._archiver = self._process("archiver", "archive", "--http", "off")
        self._redis: ManagedProcess | None = None
        self._model, self._search_model = Download(settings.model, settings.revision), Download(settings.search_model)
        self._console: Console | None = None

    def _process(self, name: str, *arguments: str, quiet: bool = True) -> ManagedProcess:
        file = ["--config", str(self._config.path)] if self._config.path else []
        environment = {key: value for key, value in os.environ.items() if key not in _OF_THIS_PROCESS}
        environment[PART_OF_UP] = "1"
        return ManagedProcess(name, [sys.executable, "-P", "-m", "stillskip", *arguments, *file], environment, quiet)

    def _trouble(self) -> str | None:
        processes = filter(None, (self._redis, self._daemon, self._worker, self._archiver))
        if problem := self._model.state or next((process.problem for process in processes if process.problem), None):
            return problem
        members = self._console.cluster.known_layout.members.values() if self._console else ()
        return self._search_model.state if any(each.role == "daemon" for each in members) else "loading the model"

    async def _start_redis(self, socket: Path) -> None:
        command = await asyncio.to_thread(redis_command, socket, self._state_dir.folder / "redis")
        command += ["--appendonly", "yes", "--logfile", "log", "--loglevel", "warning"]
        self._redis = ManagedProcess("Redis server", command, child_environment())
        self._service.start_task(self._redis.keep_running())
        connection = Connection(self._config.settings.redis_url())
        for _ in range(_REDIS_S * 10):
            with suppress(RedisUnavailable):
                await asyncio.to_thread(connection.ping)
                return
            if self._redis.problem:
                break
            await asyncio.sleep(0.1)
        raise RedisUnavailable(f"its own Redis does not start; see {self._state_dir.folder / 'redis/log'}")

    async def _start_processes(self) -> None:
        await self._model.fetch(Checkpoint.shards)
        self._service.start_task(self._daemon.keep_running(needed=True))
        self._service.start_task(self._worker.keep_running(needed=True))
        try:
            await self._search_model.fetch(fetch_search_model)
        except ConfigError as error:  # cameras and alerts do without it
            self._search_model.state = f"nothing is archived: {error}"
            return log.error(self._search_model.state)
        self._service.start_task(self._archiver.keep_running())

    def _greet(self) -> None:
        settings = self._config.settings
        file = self._state_dir.write_settings(settings)
        if "NOTIFY_SOCKET" in os.environ:  # the output is a log
            return log.info("for a link that signs you in, run: stillskip sign-in", config=str(file))
        link = Sessions(configured_token(settings) or "").link(settings.console_url)
        print(f"Open this link within an hour. It signs you in, once:\n\n    {link}\n", flush=True)
        print(f"Other commands reach it with --config {file}\nCtrl-C stops it.", flush=True)

    async def _reload(self) -> None:
        """The daemon is first: it stores the file, and it is what blacks out a new mask."""
        (config := self._load()).cameras()
        try:
            await self._daemon.reload()
        except ConfigError as error:
            raise type(error)(f"the daemon says: {error}") from None
        except StillskipError as error:
            raise PartlyReloaded(f"the daemon has not taken it: {error}") from None
        if self._console:
            self._console.cluster.fleet.configure(config)
            await self._console.cluster.refresh()
        try:
            await self._worker.reload()
        except StillskipError as error:
            raise PartlyReloaded(f"the daemon has taken it, but not the worker: {error}") from None

    async def _work(self) -> None:
        if self._state_dir.socket:
            await self._start_redis(self._state_dir.socket)
        disk = DiskDocuments(self._state_dir.folder, read_only=True)
        self._console = console = await asyncio.to_thread(Console, self._config, self._trouble, disk)
        await asyncio.to_thread(store_cameras, console.cluster.fleet, self._sources)

        def on_ready() -> None:
            self._greet()
            self._service.start_task(self._start_processes())

        await console.serve(self._service, on_ready)

    async def run(self) -> None:
        service = self._service
        service.on_reload(self._reload)
        service.start_task(self._work())
        await service.stopped()
        service.cancel_tasks()
        # The daemon publishes its open clips, and then the archiver takes them.
        await asyncio.gather(self._daemon.stop(), self._worker.stop())
        await self._archiver.stop()
        if self._redis:
            await self._redis.stop()
        self._state_dir.close()
