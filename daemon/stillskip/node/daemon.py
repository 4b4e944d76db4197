"""`stillskip run`: start-up, the loop that keeps watch, and the order of shutdown."""

from __future__ import annotations

import asyncio
import contextlib
import signal
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import structlog

from stillskip.config import Config
from stillskip.console.server import announce, serve
from stillskip.errors import CameraTaken, ConfigError, RedisUnavailable, SourceError, StillskipError
from stillskip.ingest.pull import check_file
from stillskip.metrics import Metrics
from stillskip.node.cameras import Fleet
from stillskip.node.loading import fixed_pool, in_background, load_encoder
from stillskip.node.progress import FileProgress
from stillskip.notify import notify, watchdog_interval_s
from stillskip.publish import Publisher
from stillskip.records.redis_store import RedisStore

if TYPE_CHECKING:
    from stillskip.device.scheduler import Engine

log = structlog.get_logger()

_STALLED_S = 120.0
_FILES_WAIT_FOR_REDIS_S = 30.0
_TRIM_EVERY_S = 300.0


class Daemon:
    """Also the `web.control.Control`. `load` reads the configuration, at the start and at every SIGHUP."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        config = load()
        self.settings, self.metrics = config.settings, Metrics()
        self.store = RedisStore(self.settings.redis_url())
        self.fleet = Fleet(config, self.metrics)
        if (
            not self.fleet.wanted
            and not config.path
            and not config.entries
            and "http" not in self.settings.model_fields_set
        ):
            raise ConfigError("no cameras: give a SOURCE, or --config FILE")
        self._files_only = bool(self.fleet.wanted) and not any(camera.live for camera in self.fleet.wanted.values())
        self._engine: Engine | None = None
        self._publisher: Publisher | None = None
        self._stopping = asyncio.Event()
        self._reload = asyncio.Event()
        self._progress = FileProgress()
        self._refused: set[str] = set()

    def unhealthy(self) -> str | None:
        if self._engine and (self._engine.failure or time.monotonic() - self._engine.heartbeat > _STALLED_S):
            return "the engine has stalled"
        return None

    def unready(self) -> str | None:
        if self._publisher is None or self._stopping.is_set():
            return "stopping" if self._stopping.is_set() else "loading the model"
        return self.unhealthy() or (str(problem) if (problem := self._publisher.problem) else None)

    def about(self) -> dict[str, Any]:
        encoder = self._engine.encoder if self._engine else None
        device = {"device": str(encoder.device), "dtype": encoder.precision.name} if encoder else {}
        return {"model": self.settings.model, "problem": self.unready(), **device}

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(fixed_pool())
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        async with serve(self):
            work, stop = asyncio.create_task(self._work()), asyncio.create_task(self._stopping.wait())
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            self._stopping.set()
            notify(stopping=1)
            work.cancel()
            left = await self._shut_down()
        with contextlib.suppress(asyncio.CancelledError):
            await work
        if left:
            log.warning("messages wait in the spool for the next start", messages=left)

    def _preflight(self) -> None:
        """With only files, there is no point in loading the model if nothing can be read or written."""
        problems = [problem for camera in self.fleet.wanted.values() if (problem := check_file(camera))]
        if len(problems) == len(self.fleet.wanted):
            raise SourceError("; ".join(problems))
        self.store.connection.ping()

    async def _work(self) -> None:
        if self._files_only:
            await in_background(self._preflight)
        notify(status="Loading the model")
        encoder, threads = await in_background(lambda: load_encoder(self.settings))
        from stillskip.device.scheduler import Engine
        from stillskip.models.precision import used_memory

        self._engine = engine = Engine(encoder, threads)
        self._publisher = publisher = Publisher(self.store.connection, self.settings)
        self.metrics.memory.labels(str(encoder.device)).set_function(lambda: used_memory(encoder.device))
        self.metrics.cache.set_function(lambda: engine.cache_bytes)
        self.metrics.redis_up.set_function(lambda: publisher.problem is None)
        await self.fleet.start(engine, publisher)
        while any(each.health.state == "starting" for each in self.fleet.running.values()):  # noqa: ASYNC110 (no one event)
            await asyncio.sleep(0.02)
        states = [each.health for each in self.fleet.running.values()]
        if states and all(health.state in ("refused", "failed") for health in states):
            raise (CameraTaken if states[0].state == "refused" else StillskipError)(states[0].error)
        publisher.deliver_leftovers()
        log.info("ready", cameras=len(states), threads=threads, **{k: v for k, v in self.about().items() if v})
        announce(self)
        notify(ready=1)
        chores = [asyncio.create_task(self._reload_on_signal()), asyncio.create_task(self._trim(publisher))]
        try:
            await self._keep_watch(engine, publisher)
        finally:
            for chore in chores:
                chore.cancel()

    async def _keep_watch(self, engine: Engine, publisher: Publisher) -> None:
        heartbeat, told_at, redis_seen = 0.0, 0.0, time.monotonic()
        while True:
            cameras = list(self.fleet.running.values())
            if engine.failure:
                raise StillskipError(f"the engine failed: {type(engine.failure).__name__}")
            if engine.heartbeat != heartbeat and time.monotonic() - told_at >= watchdog_interval_s():
                # Only an engine that got through another round earns the next ping.
                heartbeat, told_at = engine.heartbeat, time.monotonic()
                notify(watchdog=1, status=self._status())
            refused = {each.camera.name: each.health.error for each in cameras if each.health.state == "refused"}
            for name in refused.keys() - self._refused:
                log.error(f"{refused[name]}; waiting for it to stop", camera=name)
            self._refused = set(refused)
            self._progress.update(each.health for each in cameras if not each.camera.live)
            if self._files_only and cameras and not any(each.camera.live for each in cameras):
                if (problem := publisher.problem) is None:
                    redis_seen = time.monotonic()
                elif time.monotonic() - redis_seen > _FILES_WAIT_FOR_REDIS_S:
                    raise problem
                if all(
                    e.camera.name in refused or (e.finished and not (e.outbox and len(e.outbox.spool))) for e in cameras
                ):
                    break
            await asyncio.sleep(0.1)
        for each in cameras:
            report = each.health.report()
            log.info(
                "done",
                camera=each.camera.name,
                **{k: report[k] for k in ("clips", "tokens_in", "tokens_out", "work_saved")},
            )
        if failed := [each.camera.name for each in cameras if each.health.state != "finished" or each.health.drops]:
            raise SourceError(f"not all was published for: {', '.join(failed)}")

    def _status(self) -> str:
        states = Counter(each.health.state for each in self.fleet.running.values())
        text = ", ".join(f"{count} {state}" for state, count in states.most_common()) or "none"
        return f"Cameras: {text}. {self.unready() or ''}"

    async def _reload_on_signal(self) -> None:
        while True:
            await self._reload.wait()
            self._reload.clear()
            try:
                await self.fleet.reload(await in_background(self._load))
                log.info("configuration reloaded", cameras=len(self.fleet.running))
            except StillskipError as error:
                log.error("reload refused; nothing was changed", error=str(error))

    async def _trim(self, publisher: Publisher) -> None:
        while True:
            with contextlib.suppress(RedisUnavailable):  # the outboxes report that
                await in_background(publisher.trim_idle_streams)
            await asyncio.sleep(_TRIM_EVERY_S)

    async def _shut_down(self) -> int:
        """Sources, then the engine, then Redis, in under 10 s. Returns the number of messages left in the spool."""
        self._progress.close()
        await self.fleet.stop()
        if self._engine:
            self._engine.stop(0.1)
        publisher = self._publisher
        return await in_background(lambda: publisher.close(2)) if publisher else 0
