"""A live worker: a thread for each camera's watches, captions and health, kept in line with what is stored."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import structlog

from stillskip.config.camera import zone_camera
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.placement.peers import Crew
from stillskip.notify import digest
from stillskip.notify.health_alerts import Vigil
from stillskip.runtime import health
from stillskip.runtime.service import Threads, wait_while
from stillskip.runtime.systemd import notify, report_reload
from stillskip.watch import metrics
from stillskip.watch.caption_job import Captions
from stillskip.watch.job import Context, Job
from stillskip.watch.live import LiveWatches
from stillskip.watch.plan import Assignment
from stillskip.worker.enrichment import finish_incidents

if TYPE_CHECKING:
    from stillskip.notify.home_assistant import HomeAssistant

log = structlog.get_logger()

DELIVERY_WAIT_S = 60.0
_STOP_S, _STALLED_S = 5.0, 60.0


class LiveWorker:
    def __init__(self, context: Context, assignment: Assignment, crew: Crew, threads: Threads) -> None:
        self._context, self._assignment, self._crew, self._threads = context, assignment, crew, threads
        self._basis: object = None  # of the jobs
        self._jobs: dict[tuple[str, str], Job] = {}  # by the camera that each reads, and its kind
        self._first_listed = set(context.store.cameras())
        self._health_sinks = context.sinks.all_at(context.settings.notify_health)
        self._digest_sinks = context.sinks.all_at(context.settings.notify_digest)
        self._home: HomeAssistant | None = None
        self._turned_at, self._ready = time.monotonic(), False

    def unhealthy(self) -> str | None:
        return "the worker has stalled" if time.monotonic() - self._turned_at > _STALLED_S else None

    def unready(self) -> str | None:
        if not self._ready or self._threads.stopping.is_set():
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
            if not assignment.given and not crew.may_take(zone_camera(post.camera, post.zone)):
                continue
            source = zone_camera(post.camera, post.zone)
            job = self._jobs.get(name := (source, f"watches of {post.camera}"))
            if not isinstance(job, LiveWatches) or job.post != post:
                job = LiveWatches(context, post, assignment.group, self._is_newcomer(post.camera) and job is None)
            jobs[name] = job
        for camera in (each for each in assignment.captioned(listed) if assignment.given or crew.may_take(each)):
            name = camera, "captions"
            jobs[name] = self._jobs.get(name) or Captions(context, camera, self._is_newcomer(camera))
        for camera in filter(crew.may_take, assignment.cameras(listed)) if self._health_sinks else ():
            jobs[camera, "health"] = self._jobs.get((camera, "health")) or Vigil(context, camera, self._health_sinks)
        if self._digest_sinks:
            name = digest.SOURCE, "digest"
            jobs[name] = self._jobs.get(name) or digest.Digest(context, self._digest_sinks)
        return jobs

    def _open_home(self) -> None:
        if broker := self._context.sinks.broker:
            from stillskip.notify.home_assistant import HomeAssistant

            self._home = home = HomeAssistant(broker, self._context)
            broker.start()
            self._threads.start(lambda: home.run(self._threads.stopping.is_set))

    def _is_newcomer(self, camera: str) -> bool:
        return camera not in self._first_listed and not self._assignment.names(camera)

    def _turn(self, reloaded: bool = False) -> None:
        """Brings the jobs in line with the assignment, and signs up for them."""
        self._turned_at, earlier = time.monotonic(), self._jobs
        self._crew.figures = metrics.totals() | {"cameras": sum(bool(job.owned()) for job in self._jobs.values())}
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
        for job in self._jobs.values():
            tasks[job.source] = tasks.get(job.source, frozenset()) | job.tasks
        with suppress(RedisUnavailable):
            self._context.roster.sign(tasks)
        for name, job in self._jobs.items():
            if earlier.get(name) is not job:
                self._threads.start(job.run)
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
        try:
            self._assignment = assign()
            self._crew.fleet = self._context.register.fleet = self._assignment.fleet
        except StillskipError as error:
            return report_reload(error)
        self._first_listed |= {job.source for job in self._jobs.values()}
        with suppress(RedisUnavailable):
            self._first_listed |= set(self._context.store.cameras())
        self._turn(reloaded=True)
        self._wait_until_begun()
        log.info("configuration reloaded", cameras=len(self._context.roster.shares))
        report_reload(None)

    def _wait_until_begun(self) -> None:
        wait_while(lambda: not all(job.begun.is_set() for job in self._jobs.values()), _STOP_S)

    def run(self, reload: threading.Event, assign: Callable[[], Assignment]) -> None:
        stopping, every_s = self._threads.stopping, min(0.75, self._context.settings.reclaim_after / 4)
        health.serve(self._context.settings, metrics.REGISTRY, self.unhealthy, self.unready)
        self._open_home()
        self._turn()
        self._wait_until_begun()
        threading.Thread(target=finish_incidents, args=[self._context, stopping], name="incidents", daemon=True).start()
        self._ready = True
        log.info("watching")
        notify(ready=1)
        while not stopping.wait(every_s):
            self._turn()
            notify(status=f"Waiting: {problem}" if (problem := self.unready()) else "Working")
            if reload.is_set():
                reload.clear()
                self._reload(assign)
        for job in self._jobs.values():
            job.stopping.set()
        couriers = [courier for job in self._jobs.values() for courier in job.couriers]
        wait_while(lambda: self._threads.busy or any(each.busy for each in couriers), _STOP_S)
        for courier in couriers:
            courier.stopping.set()
        wait_while(lambda: any(each.busy for each in couriers), 1)
        with suppress(RedisUnavailable):
            self._context.roster.sign({})
        self._crew.leave()
        if broker := self._context.sinks.broker:
            broker.close()
