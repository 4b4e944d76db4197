"""A live worker: its start, the loops that keep it going, and its stop."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stillskip.config import Watch, health_token, validate
from stillskip.coord.request_pool import RequestPool
from stillskip.coord.rpc import Payload
from stillskip.errors import QuestionRefused, RedisUnavailable
from stillskip.fleet.placement.peers import Peers
from stillskip.llm.questions import Answerer
from stillskip.notify.entities import Entity
from stillskip.notify.health.monitor import HealthMonitor
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.records.archive import archive_name
from stillskip.runtime import Service, log, notify, wait_while
from stillskip.runtime.health import Probes, metrics_of, serving_health
from stillskip.runtime.systemd import is_part_of_up
from stillskip.watch import metrics
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup, WatchPlan
from stillskip.watch.replay import Replay
from stillskip.watch.scores.criteria import criteria_of
from stillskip.worker.abandoned import AbandonedIncidents
from stillskip.worker.enrichment import do_due_tasks
from stillskip.worker.jobs import Jobs
from stillskip.worker.warm_up import load_model

if TYPE_CHECKING:
    from stillskip.notify.home_assistant import HomeAssistant

_STOP_S, _STALLED_S = 5.0, 60.0
_ENGINES_EVERY_S, _SWEEP_EVERY_S = 3.0, 20.0


class LiveWorker:
    """A worker that follows its cameras until it is stopped."""

    def __init__(
        self, service: Service, context: WorkerContext, plan: WatchPlan, peers: Peers, sinks: SinkFactory
    ) -> None:
        self._service, self._context, self._peers, self._sinks = service, context, peers, sinks
        self._jobs, self._lock = Jobs(context, plan, peers, sinks), threading.Lock()  # it is held to change them
        self._home: HomeAssistant | None = None
        self._engine_problem: str | None = None
        self._updated_at: float | None = None  # None while the model loads
        self._ready = False

    def unhealthy(self) -> str | None:
        return (
            "the worker has stalled" if self._updated_at and time.monotonic() - self._updated_at > _STALLED_S else None
        )

    def unready(self) -> str | None:
        if not self._ready or self._service.stopping.is_set():
            return "starting or stopping" if self._updated_at else "loading the model"
        if not self._context.assignment.answered:
            return "Redis does not answer"
        return "the engine is down" if self._engine_problem or self._jobs.cameras_waiting else None

    def _check_engines(self) -> None:
        """On a quiet night no frame would find out that it is down."""
        self._engine_problem = self._context.llms.backends.engines.problem()

    def _update(self) -> None:
        jobs, context, self._updated_at = self._jobs, self._context, time.monotonic()
        self._peers.stats = metrics.totals() | {"cameras": jobs.cameras_owned}
        self._peers.heartbeat(self.unready())
        try:
            replanned = jobs.update(self._engine_problem)
        except RedisUnavailable:
            context.assignment.answered = False
            return
        if self._home:
            self._home.own(
                Entity.of(context.settings, job.group.camera, registration, watch)
                for job in jobs.watch_jobs
                for registration in job.registered.values()
                if (watch := job.group.watches.get(registration.id))
            )
            if replanned and not jobs.plan.given:
                self._home.plan(jobs.groups)

    def _settle(self) -> None:
        """Brings the jobs in line with the plan, and waits until they have taken it up."""
        with self._lock:
            self._update()
        wait_while(lambda: not self._jobs.begun, _STOP_S)

    def _reload(self, load_plan: Callable[[], WatchPlan]) -> None:
        plan, jobs = load_plan(), self._jobs
        with self._lock:
            with suppress(RedisUnavailable):
                jobs.first_listed |= set(self._context.store.cameras())
            self._peers.fleet = self._context.incidents.fleet = plan.fleet
            jobs.plan = plan
        self._settle()
        log.info("configuration reloaded", cameras=len(self._context.assignment.shares))

    def _start(self) -> None:
        service, context, plan = self._service, self._context, self._jobs.plan
        listed = sorted(self._jobs.first_listed)
        groups, captioned = plan.groups(listed), plan.captioned(listed)
        if groups or captioned or is_part_of_up():
            load_model(context, groups, captioned)
        if broker := self._sinks.broker:
            from stillskip.notify.home_assistant import HomeAssistant

            self._home = HomeAssistant(broker, context)
            service.start_thread("home assistant", self._home.run, service.stopping.is_set)
        service.start_thread("poller", self._jobs.poller.run, service.stopping)
        self._settle()
        self._ready = True

    def _keep_up(self) -> None:
        with self._lock:
            if not self._service.stopping.is_set():
                self._update()
        notify(status=f"Waiting: {problem}" if (problem := self.unready()) else "Working")

    def _stop(self) -> None:
        with self._lock:
            self._jobs.stop()
        wait_while(lambda: self._jobs.busy or self._service.busy, _STOP_S)
        self._jobs.router.stop()
        with suppress(RedisUnavailable):
            self._context.assignment.heartbeat({})
        self._peers.leave()
        self._sinks.close()

    def _try_watch(self, camera: str, watch: dict[str, Any], since_ns: int, until_ns: int) -> Iterator[Payload]:
        tried = validate(Watch, watch)
        self._context.incidents.fleet.sync()
        others = tuple(self._jobs.plan.watches(camera))
        if problem := criteria_of(self._context.interpreter, tried, others).problem:
            raise QuestionRefused(problem)
        replay = Replay(self._context, WatchGroup(camera, tried.zone, {"trial": tried}, others=others))
        return ({"reached_ns": reached_ns} for reached_ns in replay.trial(since_ns, until_ns))

    def _start_loops(self) -> None:
        service, context = self._service, self._context
        service.repeat("jobs", self._keep_up, min(0.75, context.settings.reclaim_after / 4))
        service.repeat("incidents", lambda: do_due_tasks(context, service.stopping), 0.5)
        service.repeat("abandoned", AbandonedIncidents(context).sweep, _SWEEP_EVERY_S)
        if context.llms.backends.engines.all:
            service.repeat("engines", self._check_engines, _ENGINES_EVERY_S)
        if not is_part_of_up():
            HealthMonitor(context.store, lambda: self._jobs.plan, self._sinks, "worker").start(service)

    async def _work(self, pool: RequestPool, load_plan: Callable[[], WatchPlan]) -> None:
        service, context = self._service, self._context
        await asyncio.to_thread(self._start)
        handlers = Answerer(
            context.reader, context.llms.backends, context.interpreter, context.incidents.masks
        ).handlers
        pool.serve({**handlers, "try": self._try_watch}, service)
        self._start_loops()
        service.on_reload(lambda: asyncio.to_thread(self._reload, load_plan))
        service.ready("watching")

    async def run(self, load_plan: Callable[[], WatchPlan]) -> None:
        service, settings = self._service, self._context.settings
        probes = Probes(metrics_of(metrics.REGISTRY), self.unready, self.unhealthy)
        pool = RequestPool(self._context.store.connection, "worker", archive_name(settings.archive))
        async with serving_health(probes, settings.worker_http, health_token(settings)):
            service.start_task(self._work(pool, load_plan))
            await service.stopped(lambda: self._engine_problem or self.unready(), self.unhealthy)
            service.cancel_tasks()
            await asyncio.gather(asyncio.to_thread(pool.leave), asyncio.to_thread(self._stop))
