"""Starts the parts, serves the console, and stops them in order."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

import structlog

from stillskip.archive.embedder import fetch_search_model
from stillskip.config import Config
from stillskip.console.auth.access import configured_token, tls_context
from stillskip.console.auth.sessions import Tickets
from stillskip.console.server import serve
from stillskip.console.standalone import Console
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError, RedisUnavailable, StillskipError
from stillskip.fleet.store.disk import Disk
from stillskip.models.checkpoint import Checkpoint
from stillskip.runtime.health import PART_OF_UP
from stillskip.runtime.process import child_environment
from stillskip.runtime.programs import find_program
from stillskip.runtime.systemd import PartlyReloaded, notify, report_reload
from stillskip.up.cameras import store_cameras
from stillskip.up.downloads import Download
from stillskip.up.managed_process import Part
from stillskip.up.state_dir import Home

log = structlog.get_logger()

_REDIS_S = 120  # to load what it has stored
_OF_THIS_PROCESS = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Up:
    """`load` reads the configuration, with the variables as they are then."""

    def __init__(self, load: Callable[[], Config], sources: Mapping[str, str]) -> None:
        given = load()
        given.cameras()
        for name, source in sources.items():
            given.camera(name, {"source": source})
        if given.settings.http == "off" or given.settings.shard:
            raise ConfigError("up serves the console and runs every camera, so it takes neither http = off nor shard")
        tls_context(given.settings)
        self._home, self._sources, self._load = Home(given.settings), sources, load
        os.environ.update({f"STILLSKIP_{key.upper()}": value for key, value in self._home.shared.items()})
        self._config = load()
        settings = self._config.settings
        self._daemon = self._part("daemon", "run", "--http", "off")
        self._worker = self._part("worker", "watch", "--http", settings.worker_http, speaks=True)
        self._archiver = self._part("archiver", "archive", "--http", "off")
        self._redis: Part | None = None
        self._model, self._search_model = Download(settings.model, settings.revision), Download(settings.search_model)
        self._console: Console | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._over: asyncio.Future[None]

    def _part(self, name: str, *arguments: str, speaks: bool = False) -> Part:
        file = ["--config", str(self._config.path)] if self._config.path else []
        environment = {key: value for key, value in os.environ.items() if key not in _OF_THIS_PROCESS}
        environment[PART_OF_UP] = "1"
        return Part(name, [sys.executable, "-P", "-m", "stillskip", *arguments, *file], environment, speaks)

    def _trouble(self) -> str | None:
        parts = filter(None, (self._redis, self._daemon, self._worker, self._archiver))
        if problem := self._model.state or next((part.problem for part in parts if part.problem), None):
            return problem
        members = self._console.site.known_layout.members.values() if self._console else ()
        return self._search_model.state if any(each.role == "daemon" for each in members) else "loading the model"

    def _end(self, error: BaseException | None = None) -> None:
        if not self._over.done():
            self._over.set_exception(error) if error else self._over.set_result(None)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """An error in it ends everything."""
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._end_if_failed)

    def _end_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self._end(task.exception())

    async def _start_redis(self) -> None:
        command = [await asyncio.to_thread(find_program, "redis-server"), "--port", "0", "--save", ""]
        command += ["--unixsocket", str(self._home.socket), "--unixsocketperm", "700", "--appendonly", "yes"]
        command += ["--dir", str(self._home.folder / "redis"), "--logfile", "log", "--loglevel", "warning"]
        self._redis = Part("Redis server", command, child_environment())
        self._start(self._redis.keep_running())
        connection = Connection(self._config.settings.redis_url())
        for _ in range(_REDIS_S * 10):
            with suppress(RedisUnavailable):
                await asyncio.to_thread(connection.ping)
                return
            if self._redis.problem:
                break
            await asyncio.sleep(0.1)
        raise RedisUnavailable(f"its own Redis does not start; see {self._home.folder / 'redis/log'}")

    async def _start_parts(self) -> None:
        await self._model.fetch(Checkpoint.shards)
        self._start(self._daemon.keep_running(needed=True))
        self._start(self._worker.keep_running(needed=True))
        try:
            await self._search_model.fetch(fetch_search_model)
        except ConfigError as error:  # cameras and alerts do without it
            self._search_model.state = f"nothing is archived: {error}"
            return log.error(self._search_model.state)
        self._start(self._archiver.keep_running())

    def _greet(self) -> None:
        settings = self._config.settings
        file = self._home.write_settings(settings)
        if "NOTIFY_SOCKET" in os.environ:  # the output is a log
            return log.info("for a link that signs you in, run: stillskip sign-in", config=str(file))
        link = Tickets(configured_token(settings) or "").link(settings.console_url)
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
            self._console.site.fleet.configure(config)
            await self._console.site.refresh()
        try:
            await self._worker.reload()
        except StillskipError as error:
            raise PartlyReloaded(f"the daemon has taken it, but not the worker: {error}") from None

    async def _reload_on_signal(self, asked: asyncio.Event) -> None:
        while await asked.wait():
            asked.clear()
            try:
                await self._reload()
                report_reload(None)
            except StillskipError as error:
                report_reload(error)

    async def _work(self) -> None:
        if self._home.socket:
            await self._start_redis()
        disk = Disk(self._home.folder, read_only=True)
        self._console = console = await asyncio.to_thread(Console, self._config, self._trouble, disk)
        await asyncio.to_thread(store_cameras, console.site.fleet, self._sources)
        async with serve(console, needed=True):
            self._greet()
            notify(ready=1)
            self._start(self._start_parts())
            await console.follow()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._over = loop.create_future()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._end)
        loop.add_signal_handler(signal.SIGHUP, (reload_asked := asyncio.Event()).set)
        self._start(self._reload_on_signal(reload_asked))
        self._start(self._work())
        try:
            await self._over
        finally:
            notify(stopping=1)
            for task in self._tasks:
                task.cancel()
            # The daemon publishes its open clips, and then the archiver takes them.
            await asyncio.gather(self._daemon.stop(), self._worker.stop())
            await self._archiver.stop()
            if self._redis:
                await self._redis.stop()
            self._home.close()
