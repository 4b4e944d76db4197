"""A live worker: a thread for each camera's watches, captions and health, kept in line with what is stored."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import structlog

from stillskip.config import Watch
from stillskip.config.camera import zone_camera
from stillskip.config.fields import validate
from stillskip.config.http_access import health_token
from stillskip.coord.request_pool import RequestPool
from stillskip.coord.rpc import Payload
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.peers import Crew
from stillskip.llm.questions import Answerer
from stillskip.notify import digest
from stillskip.notify.health_alerts import Vigil
from stillskip.notify.routes import couriers_of
from stillskip.notify.sinks.registry import Sinks
from stillskip.records.archive import archive_name
from stillskip.runtime.health import Probes, metrics_of, serving_health
from stillskip.runtime.service import Service
from stillskip.runtime.systemd import notify
from stillskip.runtime.threads import wait_while
from stillskip.watch import metrics
from stillskip.watch.caption_job import Captions
from stillskip.watch.job import Context, Job
from stillskip.watch.live import LiveWatches
from stillskip.watch.plan import Assignment, posts
from stillskip.watch.replay import Replay
from stillskip.worker.enrichment import do_due_chores

if TYPE_CHECKING:
    from stillskip.notify.home_assistant import HomeAssistant

log = structlog.get_logger()

DELIVERY_WAIT_S = 60.0
_STOP_S, _STALLED_S = 5.0, 60.0


class LiveWorker:
    def __init__(self, service: Service, context: Context, assignment: Assignment, crew: Crew, sinks: Sinks) -> None:
        self._service, self._context, self._assignment, self._crew = service, context, assignment, crew
        self._sinks, self._lock = sinks, threading.Lock()  # it is held to change the jobs
        self._basis: object = None  # of the jobs
        self._jobs: dict[tuple[str, str], Job] = {}  # by the camera that each reads, and its kind
        self._first_listed = set(context.store.cameras())
        self._health_sinks = self._sinks.all_at(context.settings.notify_health)
        self._digest_sinks = self._sinks.all_at(context.settings.notify_digest)
        self._home: HomeAssistant | None = None
        self._turned_at, self._ready = time.monotonic(), False

    def unhealthy(self) -> str | None:
        return "the worker has stalled" if time.monotonic() - self._turned_at > _STALLED_S else None

    def unready(self) -> str | None:
        if not self._ready or self._service.stopping.is_set():
            return "starting or stopping"
        if not self._context.roster.answered:
            return "Redis does not answer"
        return "the engine is down" if metrics.REGISTRY.get_sample_value("stillskip_watch_waiting_cameras") else None

    def _wanted(self) -> dict[tuple[str, str], Job]:
        context, assignment, crew = self._context, self._assignment, self._crew
        listed = context.store.cameras() if assignment.takes_all else []
        earlier, self._basis = self._basis, (assignment, assignment.fleet.version, crew.peers, listed)
        if earlier == self._basis:
            return self._jobs
        jobs: dict[tuple[str, str], Job] = {}
        for post in assignment.posts(listed):
            if not crew.may_take(source := zone_camera(post.camera, post.zone)):
                continue
            job = self._jobs.get(name := (source, f"watches of {post.camera}"))
            if not isinstance(job, LiveWatches) or job.post != post:
                couriers = couriers_of(context, self._sinks, post, named=True, replay=False)
                job = LiveWatches(context, post, couriers, self._is_newcomer(post.camera) and job is None)
            jobs[name] = job
        for camera in filter(crew.may_take, assignment.captioned(listed)):
            name = camera, "captions"
            jobs[name] = self._jobs.get(name) or Captions(context, camera, self._is_newcomer(camera))
        for camera in filter(crew.may_take, assignment.cameras(listed)) if self._health_sinks else ():
            jobs[camera, "health"] = self._jobs.get((camera, "health")) or Vigil(context, camera, self._health_sinks)
        if self._digest_sinks:
            name = digest.SOURCE, "digest"
            jobs[name] = self._jobs.get(name) or digest.Digest(context, self._digest_sinks)
        return jobs

    def _open_home(self) -> None:
        if broker := self._sinks.broker:
            from stillskip.notify.home_assistant import HomeAssistant

            self._home = home = HomeAssistant(broker, self._context)
            broker.start()
            self._service.start_thread("home assistant", home.run, self._service.stopping.is_set)

    def _is_newcomer(self, camera: str) -> bool:
        return camera not in self._first_listed and not self._assignment.names(camera)

    def _turn(self, reloaded: bool = False) -> None:
        """Brings the jobs in line with the assignment, and signs up for them."""
        self._turned_at, earlier = time.monotonic(), self._jobs
        self._crew.stats = metrics.totals() | {"cameras": sum(bool(job.owned()) for job in self._jobs.values())}
        self._crew.beat(self.unready() if self._ready else None)
        try:
            self._jobs = self._wanted()
        except RedisUnavailable:
            self._context.roster.answered = False
            return
        for name, job in earlier.items():
            if (successor := self._jobs.get(name)) is not job:
                self._retire(job, successor, reloaded)
        tasks: dict[str, frozenset[str]] = {}
        positions: dict[str, dict[str, str]] = {}
        for job in self._jobs.values():
            tasks[job.source] = tasks.get(job.source, frozenset()) | job.tasks
            if position := job.position:
                positions.setdefault(job.source, {})[job.kind] = position
        with suppress(RedisUnavailable):
            self._context.roster.sign(tasks, positions)
        for name, job in self._jobs.items():
            if earlier.get(name) is not job:
                self._service.start_thread(job.kind, job.run)
        if self._home:
            self._home.own([(job.post, job.owned()) for job in self._jobs.values() if isinstance(job, LiveWatches)])

    def _retire(self, job: Job, successor: Job | None, reloaded: bool) -> None:
        """Workers reload their files one by one, but all follow a stored change."""
        if isinstance(job, LiveWatches):
            others = self._context.roster.share(job.source).shared if reloaded else frozenset()
            posts = self._assignment.posts_of(job.post.camera)
            job.removed = job.tasks - others - {identity for post in posts for identity in post.watches}
            if self._home and job.removed:
                self._home.withdraw(job.post, job.removed, posts)
        job.stopping.set()
        for courier in job.couriers:  # it has a while to say that an incident is over
            timer = threading.Timer(DELIVERY_WAIT_S, courier.stopping.set)
            timer.daemon = True
            timer.start()

    def _reload(self, assign: Callable[[], Assignment]) -> None:
        with self._lock:
            self._assignment = assign()
            self._crew.fleet = self._context.register.fleet = self._assignment.fleet
            self._first_listed |= {job.source for job in self._jobs.values()}
            with suppress(RedisUnavailable):
                self._first_listed |= set(self._context.store.cameras())
            self._turn(reloaded=True)
        self._wait_until_begun()
        log.info("configuration reloaded", cameras=len(self._context.roster.shares))

    def _wait_until_begun(self) -> None:
        wait_while(lambda: not all(job.begun.is_set() for job in self._jobs.values()), _STOP_S)

    def _start(self) -> None:
        self._open_home()
        self._turn()
        self._wait_until_begun()
        self._ready = True

    def _keep_up(self) -> None:
        with self._lock:
            if not self._service.stopping.is_set():
                self._turn()
        notify(status=f"Waiting: {problem}" if (problem := self.unready()) else "Working")

    def _stop(self) -> None:
        with self._lock:
            for job in self._jobs.values():
                job.stopping.set()
        couriers = [courier for job in self._jobs.values() for courier in job.couriers]
        wait_while(lambda: self._service.busy or any(each.busy for each in couriers), _STOP_S)
        for courier in couriers:
            courier.stopping.set()
        wait_while(lambda: any(each.busy for each in couriers), 1)
        with suppress(RedisUnavailable):
            self._context.roster.sign({}, {})
        self._crew.leave()
        if broker := self._sinks.broker:
            broker.close()

    def _try_watch(self, camera: str, watch: dict[str, Any], since_ns: int, until_ns: int) -> Iterator[Payload]:
        (post,) = posts(camera, [validate(Watch, watch)])
        return ({"reached_ns": reached_ns} for reached_ns in Replay(self._context, post).trial(since_ns, until_ns))

    async def run(self, assign: Callable[[], Assignment]) -> None:
        service, context, settings = self._service, self._context, self._context.settings
        probes = Probes(metrics_of(metrics.REGISTRY), self.unready, self.unhealthy)
        handlers = Answerer(context.reader, context.backends, context.register.masks).handlers
        pool = RequestPool(context.store.connection, "worker", archive_name(settings.archive))
        async with serving_health(probes, settings.worker_http, health_token(settings)):
            pool.serve({**handlers, "try": self._try_watch}, service)
            await asyncio.to_thread(self._start)
            service.repeat("jobs", self._keep_up, min(0.75, settings.reclaim_after / 4))
            service.repeat("incidents", lambda: do_due_chores(context, service.stopping), 0.5)
            service.on_reload(lambda: asyncio.to_thread(self._reload, assign))
            service.ready("watching")
            await service.stopped()
            await asyncio.gather(asyncio.to_thread(pool.leave), asyncio.to_thread(self._stop))
