"""A live worker: a thread for each camera's watches, captions and health, kept in line with what is stored."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stillskip.config import Watch, health_token, validate, zone_camera
from stillskip.coord.request_pool import RequestPool
from stillskip.coord.rpc import Payload
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.peers import Peers
from stillskip.llm.questions import Answerer
from stillskip.notify import digest
from stillskip.notify.health_alerts import HealthAlerts
from stillskip.notify.routes import dispatchers_of
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.records.archive import archive_name
from stillskip.runtime import Service, log, notify, wait_while
from stillskip.runtime.health import Probes, metrics_of, serving_health
from stillskip.watch import metrics
from stillskip.watch.caption_job import CaptionJob
from stillskip.watch.job import Job, WorkerContext
from stillskip.watch.live import WatchJob
from stillskip.watch.plan import WatchPlan, groups
from stillskip.watch.replay import Replay
from stillskip.worker.enrichment import do_due_tasks

if TYPE_CHECKING:
    from stillskip.notify.home_assistant import HomeAssistant


DELIVERY_WAIT_S = 60.0
_STOP_S, _STALLED_S = 5.0, 60.0


class LiveWorker:
    """The set of a worker's jobs, which it starts and retires as the settings and its peers change."""

    def __init__(
        self, service: Service, context: WorkerContext, plan: WatchPlan, peers: Peers, sinks: SinkFactory
    ) -> None:
        self._service, self._context, self._plan, self._peers = service, context, plan, peers
        self._sinks, self._lock = sinks, threading.Lock()  # it is held to change the jobs
        self._basis: object = None  # of the jobs
        self._jobs: dict[tuple[str, str], Job] = {}  # by the camera that each reads, and its kind
        self._first_listed = set(context.store.cameras())
        self._health_sinks = self._sinks.all_at(context.settings.notify_health)
        self._digest_sinks = self._sinks.all_at(context.settings.notify_digest)
        self._home: HomeAssistant | None = None
        self._updated_at, self._ready = time.monotonic(), False

    def unhealthy(self) -> str | None:
        return "the worker has stalled" if time.monotonic() - self._updated_at > _STALLED_S else None

    def unready(self) -> str | None:
        if not self._ready or self._service.stopping.is_set():
            return "starting or stopping"
        if not self._context.assignment.answered:
            return "Redis does not answer"
        return "the engine is down" if metrics.REGISTRY.get_sample_value("stillskip_watch_waiting_cameras") else None

    def _wanted(self) -> dict[tuple[str, str], Job]:
        context, plan, peers = self._context, self._plan, self._peers
        listed = context.store.cameras() if plan.takes_all else []
        earlier, self._basis = self._basis, (plan, plan.fleet.version, peers.names, listed)
        if earlier == self._basis:
            return self._jobs
        jobs: dict[tuple[str, str], Job] = {}
        for group in plan.groups(listed):
            if not peers.may_take(source := zone_camera(group.camera, group.zone)):
                continue
            job = self._jobs.get(name := (source, f"watches of {group.camera}"))
            if not isinstance(job, WatchJob) or job.group != group:
                dispatchers = dispatchers_of(context, self._sinks, group, named=True, replay=False)
                job = WatchJob(context, group, dispatchers, self._is_newcomer(group.camera) and job is None)
            jobs[name] = job
        for camera in filter(peers.may_take, plan.captioned(listed)):
            name = camera, "captions"
            jobs[name] = self._jobs.get(name) or CaptionJob(context, camera, self._is_newcomer(camera))
        for camera in filter(peers.may_take, plan.cameras(listed)) if self._health_sinks else ():
            jobs[camera, "health"] = self._jobs.get((camera, "health")) or HealthAlerts(
                context, camera, self._health_sinks
            )
        if self._digest_sinks:
            name = digest.SOURCE, "digest"
            jobs[name] = self._jobs.get(name) or digest.DigestJob(context, self._digest_sinks)
        return jobs

    def _open_home(self) -> None:
        if broker := self._sinks.broker:
            from stillskip.notify.home_assistant import HomeAssistant

            self._home = home = HomeAssistant(broker, self._context)
            broker.start()
            self._service.start_thread("home assistant", home.run, self._service.stopping.is_set)

    def _is_newcomer(self, camera: str) -> bool:
        return camera not in self._first_listed and not self._plan.names(camera)

    def _update(self, reloaded: bool = False) -> None:
        """Brings the jobs in line with the assignment, and signs up for them."""
        self._updated_at, earlier = time.monotonic(), self._jobs
        self._peers.stats = metrics.totals() | {"cameras": sum(bool(job.owned()) for job in self._jobs.values())}
        self._peers.heartbeat(self.unready() if self._ready else None)
        try:
            self._jobs = self._wanted()
        except RedisUnavailable:
            self._context.assignment.answered = False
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
            self._context.assignment.heartbeat(tasks, positions)
        for name, job in self._jobs.items():
            if earlier.get(name) is not job:
                self._service.start_thread(job.kind, job.run)
        if self._home:
            self._home.own([(job.group, job.owned()) for job in self._jobs.values() if isinstance(job, WatchJob)])

    def _retire(self, job: Job, successor: Job | None, reloaded: bool) -> None:
        """Workers reload their files one by one, but all follow a stored change."""
        if isinstance(job, WatchJob):
            others = self._context.assignment.share(job.source).shared if reloaded else frozenset()
            groups = self._plan.groups_of(job.group.camera)
            job.removed = job.tasks - others - {identity for group in groups for identity in group.watches}
            if self._home and job.removed:
                self._home.withdraw(job.group, job.removed, groups)
        job.stopping.set()
        for dispatcher in job.dispatchers:  # it has a while to say that an incident is over
            timer = threading.Timer(DELIVERY_WAIT_S, dispatcher.stopping.set)
            timer.daemon = True
            timer.start()

    def _reload(self, load_plan: Callable[[], WatchPlan]) -> None:
        with self._lock:
            self._plan = load_plan()
            self._peers.fleet = self._context.incidents.fleet = self._plan.fleet
            self._first_listed |= {job.source for job in self._jobs.values()}
            with suppress(RedisUnavailable):
                self._first_listed |= set(self._context.store.cameras())
            self._update(reloaded=True)
        self._wait_until_begun()
        log.info("configuration reloaded", cameras=len(self._context.assignment.shares))

    def _wait_until_begun(self) -> None:
        wait_while(lambda: not all(job.begun.is_set() for job in self._jobs.values()), _STOP_S)

    def _start(self) -> None:
        self._open_home()
        self._update()
        self._wait_until_begun()
        self._ready = True

    def _keep_up(self) -> None:
        with self._lock:
            if not self._service.stopping.is_set():
                self._update()
        notify(status=f"Waiting: {problem}" if (problem := self.unready()) else "Working")

    def _stop(self) -> None:
        with self._lock:
            for job in self._jobs.values():
                job.stopping.set()
        dispatchers = [dispatcher for job in self._jobs.values() for dispatcher in job.dispatchers]
        wait_while(lambda: self._service.busy or any(each.busy for each in dispatchers), _STOP_S)
        for dispatcher in dispatchers:
            dispatcher.stopping.set()
        wait_while(lambda: any(each.busy for each in dispatchers), 1)
        with suppress(RedisUnavailable):
            self._context.assignment.heartbeat({}, {})
        self._peers.leave()
        if broker := self._sinks.broker:
            broker.close()

    def _try_watch(self, camera: str, watch: dict[str, Any], since_ns: int, until_ns: int) -> Iterator[Payload]:
        (group,) = groups(camera, [validate(Watch, watch)])
        return ({"reached_ns": reached_ns} for reached_ns in Replay(self._context, group).trial(since_ns, until_ns))

    async def run(self, load_plan: Callable[[], WatchPlan]) -> None:
        service, context, settings = self._service, self._context, self._context.settings
        probes = Probes(metrics_of(metrics.REGISTRY), self.unready, self.unhealthy)
        handlers = Answerer(context.reader, context.backends, context.incidents.masks).handlers
        pool = RequestPool(context.store.connection, "worker", archive_name(settings.archive))
        async with serving_health(probes, settings.worker_http, health_token(settings)):
            pool.serve({**handlers, "try": self._try_watch}, service)
            await asyncio.to_thread(self._start)
            service.repeat("jobs", self._keep_up, min(0.75, settings.reclaim_after / 4))
            service.repeat("incidents", lambda: do_due_tasks(context, service.stopping), 0.5)
            service.on_reload(lambda: asyncio.to_thread(self._reload, load_plan))
            service.ready("watching")
            await service.stopped()
            await asyncio.gather(asyncio.to_thread(pool.leave), asyncio.to_thread(self._stop))
