"""`stillskip run`: start-up, the loop that checks on the cameras, and the order of shutdown."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from aiohttp import web

from stillskip.config import Config, ice_warning, server_token, tls_context
from stillskip.coord import Connection
from stillskip.errors import CameraTaken, ConfigError, SourceError, StillskipError
from stillskip.pipeline.messages import State
from stillskip.pipeline.publish import Publisher
from stillskip.pipeline.supervisor.cameras import RunningCameras
from stillskip.pipeline.supervisor.child import TICK_S
from stillskip.pipeline.supervisor.incident_video import VideoRelay
from stillskip.pipeline.supervisor.metrics import exposition
from stillskip.pipeline.supervisor.owner import CameraOwner
from stillskip.pipeline.supervisor.processes import STALLED_S, Pipeline
from stillskip.pipeline.supervisor.progress import FileProgress
from stillskip.pipeline.supervisor.provider import CameraProvider
from stillskip.pipeline.supervisor.whip_routes import add_whip
from stillskip.records import RedisStore
from stillskip.records.videos import VideoStore
from stillskip.runtime import Service, SingleFlight, log, notify
from stillskip.runtime.health import Probes, health_app
from stillskip.runtime.http_server import listening, presents
from stillskip.runtime.systemd import watchdog_interval_s

_FILES_WAIT_FOR_REDIS_S = 30.0
Provider = TypeVar("Provider", bound=CameraProvider)
_TRIM_EVERY_S = 300.0
_DELIVER_S = 2.0  # when stopping


class Daemon(Generic[Provider]):
    """The daemon's main process: it supervises the device and ingest processes, and publishes their records."""

    def __init__(
        self,
        service: Service,
        load: Callable[[], Config],
        make_provider: Callable[[Config, Connection, RunningCameras], Provider],
    ) -> None:
        """`load` reads the configuration, now and at every SIGHUP."""
        self._service, self._load, config = service, load, load()
        self.settings = settings = config.settings
        self.store, self.cameras, self._alone = RedisStore(settings.redis_url()), RunningCameras(), not settings.fleet
        self.provider = make_provider(config, self.store.connection, self.cameras)
        wanted, asked_for = self.provider.wanted, config.path or config.entries or "http" in settings.model_fields_set
        if self._alone and not wanted and not asked_for:
            raise ConfigError("no cameras: give a SOURCE, --config FILE or --fleet NAME")
        self.files_only = self._alone and bool(wanted) and not any(camera.live for camera in wanted.values())
        self.probes = Probes(self._metrics, self._unready, self._unhealthy, self._broken_cameras)
        self._pipeline, self._progress = Pipeline(settings), FileProgress()
        self._lags = SingleFlight(lambda: self.store.group_lags(self.publishing()), 1, fresh_s=1.5)
        self._videos = VideoRelay(VideoStore(self.store.connection), self.cameras, settings.incident_video_bytes)
        self._publisher: Publisher | None = None
        self._supervision: asyncio.Task[None] | None = None
        self._refused: set[str] = set()

    def _unhealthy(self) -> str | None:
        heartbeat_s = self._pipeline.heartbeat_s
        return "the device has stalled" if heartbeat_s and time.monotonic() - heartbeat_s > STALLED_S else None

    def _unready(self) -> str | None:
        if self._service.stopping.is_set():
            return "stopping"
        if self._publisher is None or self._pipeline.model is None:
            return "loading the model"
        problem = self._unhealthy() or self._publisher.problem or self.provider.problem
        return str(problem) if problem else None

    def _broken_cameras(self) -> str | None:
        broken = sum(owner.health.broken for owner in self.cameras.with_zones.values())
        return f"{broken} of the cameras failed or crashed" if broken else None

    @property
    def problem(self) -> str | None:
        return self._unready() or self._broken_cameras()

    def about(self) -> dict[str, Any]:
        model = self._pipeline.model
        device = {"device": model.device, "dtype": model.precision} if model else {}
        return {"model": self.settings.model, "problem": self.problem} | device | self.provider.about()

    def publishing(self) -> list[str]:
        """The cameras and zones that run here."""
        return list(self.cameras.with_zones)

    async def _metrics(self) -> bytes:
        lags = await self._lags.get() or {}
        owners = self.cameras.with_zones
        for owner in owners.values():
            owner.tick()  # so that the figures agree with what is in Redis by now
        healths = {name: owner.health for name, owner in owners.items()}
        redis_up = self._publisher is not None and self._publisher.problem is None
        return exposition(healths, self._pipeline, redis_up, lags) + await self.provider.metrics()

    def _core_app(self) -> web.Application:
        token = None if self.settings.http == "off" else server_token(self.settings)
        app = health_app(self.probes, self.settings.http, token)
        add_whip(app, self.provider.whip_target, self.settings, lambda request: presents(request, token))
        return app

    async def run(self, app: web.Application | None = None) -> None:
        """Without an `app`, it serves health checks, metrics and WHIP."""
        settings, service = self.settings, self._service
        app = self._core_app() if app is None else app
        required = "http" in settings.model_fields_set
        async with listening(app, settings.http, tls_context(settings), settings.console_path, required):
            service.start_task(self._start())
            await service.stopped(self._unready)
            if service.failure is None:
                await self.provider.hand_over()
            service.cancel_tasks(spared=self._supervision)
            if left := await self._shut_down():
                log.warning("messages wait in the spool for the next start", messages=left)

    def _preflight(self) -> None:
        """With only files, there is no point in loading the model if nothing can be read or written."""
        from stillskip.pipeline.ingest.sources.file import check_file

        problems = [problem for camera in self.provider.wanted.values() if (problem := check_file(camera))]
        if len(problems) == len(self.provider.wanted):
            raise SourceError("; ".join(problems))
        self.store.connection.ping()

    async def _start(self) -> None:
        service = self._service
        if self.files_only:
            await asyncio.to_thread(self._preflight)
        if warning := ice_warning(self.settings):
            log.warning(warning)
        notify(status="Loading the model")
        self._supervision = service.start_task(self._pipeline.run(len(self.provider.wanted)))
        model = await self._pipeline.ready()
        self._publisher = publisher = Publisher(self.store.connection, self.settings, self.provider.spool_slot)
        self.cameras.start(self._pipeline, publisher)
        await self.provider.start(model)
        while State.STARTING in self._states():  # noqa: ASYNC110 (no one event)
            await asyncio.sleep(0.02)
        healths = [owner.health for owner in self.cameras.with_zones.values()]
        if self._alone and healths and all(health.state in (State.REFUSED, State.FAILED) for health in healths):
            raise (CameraTaken if healths[0].state is State.REFUSED else StillskipError)(healths[0].error)
        publisher.deliver_leftovers()
        service.ready("ready", cameras=len(healths), threads=model.threads, **self.about())
        service.start_task(self._keep_watch(publisher))
        service.start_task(self.provider.follow())
        service.start_task(self._videos.run())
        service.on_reload(self._reload)
        service.repeat("trim", publisher.trim_idle_streams, _TRIM_EVERY_S)

    def _states(self) -> Counter[State]:
        return Counter(owner.health.state for owner in self.cameras.with_zones.values())

    async def _keep_watch(self, publisher: Publisher) -> None:
        heartbeat_s, pinged_at, redis_seen = None, 0.0, time.monotonic()
        while True:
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
            if self.files_only and files and len(files) == len(owners):
                if (problem := publisher.problem) is None:
                    redis_seen = time.monotonic()
                elif time.monotonic() - redis_seen > _FILES_WAIT_FOR_REDIS_S:
                    raise problem
                if done:
                    self._conclude(owners)
                    return self._service.stopping.set()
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
        return f"Cameras: {text}. {self.problem or ''}"

    async def _reload(self) -> None:
        await self.provider.reload(await asyncio.to_thread(self._load))
        log.info("configuration reloaded", cameras=len(self.cameras.running))

    async def _shut_down(self) -> int:
        """Cameras, then the other processes, then Redis, in under 10 s. Returns the messages left in the spool."""
        self._progress.close()
        await self.cameras.stop()
        if self._supervision:
            self._supervision.cancel()
            await asyncio.wait([self._supervision], timeout=1)
        left = await asyncio.to_thread(self._publisher.close, _DELIVER_S) if self._publisher else 0
        await self.provider.leave()
        for owner in self.cameras.with_zones.values():
            owner.tick()
        return left
