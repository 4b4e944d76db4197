"""Starts Redis, the daemon, a worker and the archiver, serves the console, and stops them in order."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from stillskip.archive.embedder import fetch_search_model
from stillskip.config import Config, as_variables, configured_token, tls_context
from stillskip.console.auth.sessions import Sessions
from stillskip.console.standalone import Console
from stillskip.errors import ConfigError, StillskipError
from stillskip.fleet.store import DiskDocuments
from stillskip.llm.understanding.encoder import fetch_question_model
from stillskip.models.checkpoint import Checkpoint
from stillskip.notify.sinks.registry import check_configured_sinks
from stillskip.runtime import PartlyReloaded, Service, log, notify
from stillskip.runtime.machine import disk_problem
from stillskip.runtime.systemd import PART_OF_UP
from stillskip.up.cameras import store_cameras
from stillskip.up.config_copy import ConfigVersion
from stillskip.up.downloads import Download
from stillskip.up.managed_process import ManagedProcess
from stillskip.up.own_redis import OwnRedis
from stillskip.up.state_dir import StateDir

_START_S = 300.0  # then sinks hear that nothing runs yet
_CAMERAS_S = 15.0  # the longest that it waits for the first frames before it is ready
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
        check_configured_sinks(given)
        self._state_dir, self._sources, self._load = StateDir(given.settings), sources, load
        os.environ.update(as_variables(self._state_dir.shared))
        self._service, self._config = service, load()
        settings = self._config.settings
        self._version = self._read_version()
        self._daemon = self._process("daemon", "run", "--http", "off")
        self._worker = self._process("worker", "watch", "--http", settings.worker_http, quiet=False)
        self._archiver = self._process("archiver", "archive", "--http", "off")
        self._redis: OwnRedis | None = None
        self._model, self._search_model = Download(settings.model, settings.revision), Download(settings.search_model)
        self._console: Console | None = None
        self._ready, self._started_at = False, time.monotonic()

    def _read_version(self) -> ConfigVersion | None:
        return ConfigVersion.read(self._config.path) if self._config.path else None

    def _process(self, name: str, *arguments: str, quiet: bool = True) -> ManagedProcess:
        file = ["--config", str(self._config.path)] if self._config.path else []
        environment = {key: value for key, value in os.environ.items() if key not in _OF_THIS_PROCESS}
        environment[PART_OF_UP] = "1"
        command = [sys.executable, "-P", "-m", "stillskip", *arguments, *file]
        return ManagedProcess(name, command, environment, self._version, quiet)

    def _problems(self, redis_problem: str | None) -> Iterator[str | None]:
        """Causes come before their effects."""
        processes = self._daemon, self._worker, self._archiver
        yield (disk := disk_problem(self._state_dir.folder)) and f"the disk is full: {disk}"
        yield self._redis.process.failure if self._redis else None
        yield from (redis_problem, self._model.state)
        yield from (each.failure for each in processes)
        yield from (each.problem for each in processes)
        yield None if self._ready else "loading the model"
        yield self._search_model.state

    def trouble(self, redis_problem: str | None) -> str | None:
        return next(filter(None, self._problems(redis_problem)), None)

    @property
    def starting(self) -> bool:
        has_failed = self._daemon.failure or self._worker.failure
        return not (self._ready or has_failed) and time.monotonic() - self._started_at < _START_S

    def archiver_failure(self) -> str | None:
        return self._archiver.failure

    async def _has_first_frames(self, console: Console) -> bool:
        statuses = (await console.cluster.statuses(console.cluster.names(), views=False)).values()
        on_their_way = ("unplaced", "unknown", "starting", "connecting")
        return not any(
            each["state"] in on_their_way or (each["state"] == "online" and not each["cells"]) for each in statuses
        )

    async def _become_ready(self, console: Console) -> None:
        """That is when a visit would be alerted. systemd is not kept waiting for a download or a part that fails."""
        needed, told = (self._daemon, self._worker), False
        while not all(each.ready.is_set() for each in needed):
            if not told and (told := bool(self._model.state or any(each.failure for each in needed))):
                notify(ready=1, status=self.trouble(None) or "")
            await asyncio.sleep(0.1)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CAMERAS_S):
                while not await self._has_first_frames(console):  # noqa: ASYNC110 (no one event)
                    await asyncio.sleep(0.2)
        self._ready = True
        self._service.ready("ready", **console.about())

    async def _fetch_question_model(self) -> None:
        """Now, so that nobody waits for it while typing a question. Presets and plain forms do without it."""
        try:
            await asyncio.to_thread(lambda: fetch_question_model(Checkpoint(self._config.settings.question_model)))
        except StillskipError as error:
            log.warning("the model that understands questions is not there yet", error=str(error))

    async def _start_processes(self) -> None:
        await self._model.fetch(Checkpoint.shards)
        self._service.start_task(self._daemon.keep_running(needed=True))
        self._service.start_task(self._worker.keep_running())
        self._service.start_task(self._fetch_question_model())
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
        version, config = self._read_version(), self._load()
        config.cameras()
        check_configured_sinks(config)
        try:
            await self._daemon.reload(version)
        except ConfigError as error:
            raise type(error)(f"the daemon says: {error}") from None
        except StillskipError as error:
            raise PartlyReloaded(f"the daemon has not taken it: {error}") from None
        if self._console:
            self._console.cluster.fleet.configure(config)
            await self._console.cluster.refresh()
        try:
            await self._worker.reload(version)
        except StillskipError as error:
            raise PartlyReloaded(f"the daemon has taken it, but not the worker: {error}") from None
        self._archiver.configure(version)

    async def _work(self) -> None:
        if self._state_dir.socket:
            where = self._state_dir.socket, self._state_dir.folder / "redis", self._config.settings.redis_url()
            self._redis = await asyncio.to_thread(OwnRedis, *where)
            await self._redis.start(self._service)
        disk = DiskDocuments(self._state_dir.folder, read_only=True)
        self._console = console = await asyncio.to_thread(Console, self._config, self, disk)
        await asyncio.to_thread(store_cameras, console.cluster.fleet, self._sources)

        await console.serve(self._service)

    def listening(self, console: Console) -> None:
        self._greet()
        self._service.start_task(self._start_processes())
        self._service.start_task(self._become_ready(console))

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
            await self._redis.process.stop()
        self._state_dir.close()
