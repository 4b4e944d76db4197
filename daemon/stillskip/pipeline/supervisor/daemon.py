"""`stillskip run`: start-up, the loop that keeps watch, and the order of shutdown."""

import asyncio
import contextlib
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import structlog

from stillskip.config import Config
from stillskip.console.server import announce, serve
from stillskip.errors import CameraTaken, ConfigError, SourceError, StillskipError
from stillskip.fleet.placement.metrics import fleet_metrics
from stillskip.fleet.placement.provider import Membership
from stillskip.fleet.store.checks import ice_warning
from stillskip.pipeline.messages.ingest import State
from stillskip.pipeline.publish import Publisher
from stillskip.pipeline.supervisor.child import TICK_S
from stillskip.pipeline.supervisor.metrics import exposition
from stillskip.pipeline.supervisor.owner import CameraOwner
from stillskip.pipeline.supervisor.processes import STALLED_S, Pipeline
from stillskip.pipeline.supervisor.progress import FileProgress
from stillskip.records.stores.redis import RedisStore
from stillskip.runtime.process import allow_many_files
from stillskip.runtime.systemd import notify, report_reload, watchdog_interval_s

log = structlog.get_logger()

_FILES_WAIT_FOR_REDIS_S = 30.0
_TRIM_EVERY_S = 300.0
_DELIVER_S = 2.0  # when stopping


class Daemon:
    """Also the `console.control.Control`. `load` reads the configuration, at the start and at every SIGHUP."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        config = load()
        self.settings = settings = config.settings
        self.store = RedisStore(settings.redis_url())
        self._membership = Membership(config, self.store.connection)
        self.cameras, self.site, self._alone = self._membership.cameras, self._membership.site, settings.fleet is None
        wanted, asked_for = self.cameras.wanted, config.path or config.entries or "http" in settings.model_fields_set
        if self._alone and not wanted and not asked_for:
            raise ConfigError("no cameras: give a SOURCE, --config FILE or --fleet NAME")
        self._files_only = self._alone and bool(wanted) and not any(camera.live for camera in wanted.values())
        self._pipeline = Pipeline(settings)
        self._publisher: Publisher | None = None
        self._stopping = asyncio.Event()
        self._reload = asyncio.Event()
        self._progress = FileProgress()
        self._refused: set[str] = set()
        self._supervision: asyncio.Task[None] | None = None
        self._dead_thread: str | None = None

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        """Each does a job that nothing else will, so the daemon stops in order, for its supervisor to restart."""
        log.error("a thread failed", exc_info=failure.exc_value)
        self._dead_thread = f"the thread {failure.thread and failure.thread.name} failed: {failure.exc_type.__name__}"

    def unhealthy(self) -> str | None:
        heartbeat_s = self._pipeline.heartbeat_s
        stalled = heartbeat_s and time.monotonic() - heartbeat_s > STALLED_S
        return "the device has stalled" if stalled else self._dead_thread

    def unready(self, cameras_count: bool = True) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        if self._publisher is None or self._pipeline.model is None:
            return "loading the model"
        if problem := self.unhealthy() or self._publisher.problem or self._membership.problem:
            return str(problem)
        broken = sum(owner.health.broken for owner in self.cameras.with_zones.values())
        return f"{broken} of the cameras failed or crashed" if broken and cameras_count else None

    def about(self) -> dict[str, Any]:
        model = self._pipeline.model
        device = {"device": model.device, "dtype": model.precision} if model else {}
        member = {} if self._alone else {"fleet": self.settings.fleet, "member": self._membership.name}
        return {"model": self.settings.model, "problem": self.unready(), **device, **member}

    def publishing(self) -> list[str]:
        return list(self.cameras.with_zones)

    async def metrics(self, lags: Mapping[str, Mapping[str, float]]) -> bytes:
        for owner in self.cameras.with_zones.values():
            owner.tick()  # so that the figures agree with what is in Redis by now
        healths = {name: owner.health for name, owner in self.cameras.with_zones.items()}
        redis_up = self._publisher is not None and self._publisher.problem is None
        return exposition(healths, self._pipeline, redis_up, lags) + await fleet_metrics(self.site)

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        allow_many_files()
        threading.excepthook = self._thread_failed
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop)
        loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        async with serve(self):
            work, stop = asyncio.create_task(self._work()), asyncio.create_task(self._stopping.wait())
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
            self._stopping.set()
            notify(stopping=1)
            if not work.done():
                await self._membership.hand_over()
            work.cancel()
            left = await self._shut_down()
        if left:
            log.warning("messages wait in the spool for the next start", messages=left)
        with contextlib.suppress(asyncio.CancelledError):
            await work

    def _preflight(self) -> None:
        """With only files, there is no point in loading the model if nothing can be read or written."""
        from stillskip.pipeline.ingest.sources.file import check_file

        problems = [problem for camera in self.cameras.wanted.values() if (problem := check_file(camera))]
        if len(problems) == len(self.cameras.wanted):
            raise SourceError("; ".join(problems))
        self.store.connection.ping()

    async def _work(self) -> None:
        if self._files_only:
            await asyncio.to_thread(self._preflight)
        if warning := ice_warning(self.settings):
            log.warning(warning)
        notify(status="Loading the model")
        self._supervision = asyncio.create_task(self._pipeline.run(len(self.cameras.wanted)))
        serving = asyncio.create_task(self._serve_cameras())
        try:
            done, _ = await asyncio.wait([self._supervision, serving], return_when=asyncio.FIRST_COMPLETED)
            await done.pop()
        finally:
            serving.cancel()

    async def _serve_cameras(self) -> None:
        model = await self._pipeline.ready()
        self._publisher = publisher = Publisher(self.store.connection, self.settings, self._membership.slot)
        await self._membership.join(model)
        await self.cameras.start(self._pipeline, publisher)
        while State.STARTING in self._states():  # noqa: ASYNC110 (no one event)
            await asyncio.sleep(0.02)
        healths = [owner.health for owner in self.cameras.with_zones.values()]
        if self._alone and healths and all(health.state in (State.REFUSED, State.FAILED) for health in healths):
            raise (CameraTaken if healths[0].state is State.REFUSED else StillskipError)(healths[0].error)
        publisher.deliver_leftovers()
        about = {key: value for key, value in self.about().items() if value}
        log.info("ready", cameras=len(healths), threads=model.threads, **about)
        announce(self)
        notify(ready=1)
        chores = (
            self._keep_watch(publisher),
            self._reload_on_signal(),
            self._trim(publisher),
            self._membership.follow(),
        )
        tasks = [asyncio.create_task(chore) for chore in chores]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await done.pop()
        finally:
            for task in tasks:
                task.cancel()

    def _states(self) -> Counter[State]:
        return Counter(owner.health.state for owner in self.cameras.with_zones.values())

    async def _keep_watch(self, publisher: Publisher) -> None:
        heartbeat_s, pinged_at, redis_seen = None, 0.0, time.monotonic()
        while True:
            if self._dead_thread:
                raise StillskipError(self._dead_thread)
            owners = list(self.cameras.with_zones.values())
            done = all(self._done(owner) for owner in owners)
            for owner in owners:
                owner.tick()
            if self._pipeline.heartbeat_s != heartbeat_s and time.monotonic() - pinged_at >= watchdog_interval_s():
                # Only a device that got through another round earns the next ping.
                heartbeat_s, pinged_at = self._pipeline.heartbeat_s, time.monotonic()
                notify(watchdog=1, status=self._status())
            waiting = {owner.camera.name: owner.health for owner in owners if owner.health.state is State.REFUSED}
            refused = {name: health.blocked or health.error for name, health in waiting.items() if self._alone}
            for name in refused.keys() - self._refused:
                log.error(f"{refused[name]}; waiting for it to stop", camera=name)
            self._refused = set(refused)
            files = {owner.camera.name: owner.health for owner in owners if not owner.camera.live}
            self._progress.update(files)
            if self._files_only and files and len(files) == len(owners):
                if (problem := publisher.problem) is None:
                    redis_seen = time.monotonic()
                elif time.monotonic() - redis_seen > _FILES_WAIT_FOR_REDIS_S:
                    raise problem
                if done:
                    return self._conclude(owners)
            await asyncio.sleep(TICK_S)

    @staticmethod
    def _done(owner: CameraOwner) -> bool:
        delivered = owner.outlet is None or not owner.outlet.waiting
        return owner.health.state is State.REFUSED or (owner.task.done() and delivered)

    @staticmethod
    def _conclude(files: list[CameraOwner]) -> None:
        for owner in files:
            report = owner.health.report()
            figures = {key: report[key] for key in ("clips", "tokens_in", "tokens_out", "work_saved")}
            log.info("done", camera=owner.camera.name, **figures)
        failed = [
            owner.camera.name for owner in files if owner.health.state is not State.FINISHED or owner.health.drops
        ]
        if failed:
            raise SourceError(f"not all was published for: {', '.join(failed)}")

    def _status(self) -> str:
        text = ", ".join(f"{count} {state}" for state, count in self._states().most_common()) or "none"
        return f"Cameras: {text}. {self.unready() or ''}"

    async def _reload_on_signal(self) -> None:
        while True:
            await self._reload.wait()
            self._reload.clear()
            try:
                await self._membership.reload(await asyncio.to_thread(self._load))
                log.info("configuration reloaded", cameras=len(self.cameras.running))
                report_reload(None)
            except StillskipError as error:
                report_reload(error)

    async def _trim(self, publisher: Publisher) -> None:
        while True:
            with contextlib.suppress(StillskipError):  # the outboxes report that
                await asyncio.to_thread(publisher.trim_idle_streams)
            await asyncio.sleep(_TRIM_EVERY_S)

    async def _shut_down(self) -> int:
        """Cameras, then the other processes, then Redis, in under 10 s. Returns the messages left in the spool."""
        self._progress.close()
        await self.cameras.stop()
        if self._supervision:
            self._supervision.cancel()
            await asyncio.wait([self._supervision], timeout=1)
        left = await asyncio.to_thread(self._publisher.close, _DELIVER_S) if self._publisher else 0
        await self._membership.leave()
        for owner in self.cameras.with_zones.values():
            owner.tick()
        return left
