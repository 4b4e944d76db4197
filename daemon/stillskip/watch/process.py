"""A worker process: a thread for each camera's watches and captions, until a signal or the end of a replay."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import structlog

from stillskip.config import Config
from stillskip.config.camera import zone_camera
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.crew import Crew
from stillskip.fleet.stored import Fleet
from stillskip.llm.routing import Backends
from stillskip.machine import usable_cores
from stillskip.notify import notify, report_reload
from stillskip.process import allow_many_files
from stillskip.records import Reader
from stillskip.records.redis_store import RedisStore
from stillskip.watch import health, metrics
from stillskip.watch.alerting import Note
from stillskip.watch.asking import Stopped
from stillskip.watch.assignment import Assignment, Request
from stillskip.watch.captions import Captions, CaptionsReplay
from stillskip.watch.delivery import Courier
from stillskip.watch.job import Context, Job
from stillskip.watch.live import LiveWatches
from stillskip.watch.replay import Replay
from stillskip.watch.roster import Roster

log = structlog.get_logger()

_STOP_S, _WEBHOOK_WAIT_S = 5.0, 60.0
_STALLED_S = 60.0


class Threads:
    """The first error of any is raised on the main thread."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._running: list[threading.Thread] = []
        self._failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stopping.set())

    def start(self, run: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                with suppress(Stopped):
                    run()
            except BaseException as error:
                self._failures.put(error)
                self.stopping.set()

        self._running = [
            *filter(threading.Thread.is_alive, self._running),
            threading.Thread(target=guarded, daemon=True),
        ]
        self._running[-1].start()

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._running)

    def raise_failure(self) -> None:
        if not self._failures.empty():
            raise self._failures.get()


def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def _couriers(jobs: Iterable[Job]) -> list[Courier]:
    return [courier for job in jobs if isinstance(job, LiveWatches) for courier in job.couriers]


class LiveWorker:
    def __init__(self, context: Context, assignment: Assignment, crew: Crew, threads: Threads) -> None:
        self._context, self._assignment, self._crew, self._threads = context, assignment, crew, threads
        self._basis: object = None  # of the jobs
        self._jobs: dict[tuple[str, str], Job] = {}  # by the camera that each reads, and its kind
        self._first_listed = set(context.reader.cameras())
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
        listed = context.reader.cameras() if assignment.takes_all else []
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
        return jobs

    def _is_newcomer(self, camera: str) -> bool:
        return camera not in self._first_listed and not self._assignment.names(camera)

    def _turn(self, reloaded: bool = False) -> None:
        """Brings the jobs in line with the assignment, and signs up for them."""
        self._turned_at, earlier = time.monotonic(), self._jobs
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

    def _retire(self, job: Job, successor: Job | None, reloaded: bool) -> None:
        """Workers reload their files one by one, but all follow a stored change."""
        if isinstance(job, LiveWatches):
            others = self._context.roster.share(job.source).shared if reloaded else frozenset()
            job.removed = job.tasks - others - self._assignment.watch_ids(job.post.camera)
        job.stopping.set()
        for courier in _couriers([job]):  # it has a while to say that an incident is over
            timer = threading.Timer(_WEBHOOK_WAIT_S, courier.stopping.set)
            timer.daemon = True
            timer.start()

    def _reload(self, assign: Callable[[], Assignment]) -> None:
        try:
            self._assignment = assign()
            self._crew.fleet = self._assignment.fleet
        except StillskipError as error:
            log.error("reload refused; nothing was changed", error=str(error))
            return report_reload(str(error))
        self._first_listed |= {job.source for job in self._jobs.values()}
        with suppress(RedisUnavailable):
            self._first_listed |= set(self._context.reader.cameras())
        self._turn(reloaded=True)
        self._wait_until_begun()
        log.info("configuration reloaded", cameras=len(self._context.roster.shares))
        report_reload(None)

    def _wait_until_begun(self) -> None:
        _wait_while(lambda: not all(job.begun.is_set() for job in self._jobs.values()), _STOP_S)

    def run(self, reload: threading.Event, assign: Callable[[], Assignment]) -> None:
        stopping, every_s = self._threads.stopping, min(0.75, self._context.settings.reclaim_after / 4)
        health.serve(self._context.settings, self.unhealthy, self.unready)
        self._turn()
        self._wait_until_begun()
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
        couriers = _couriers(self._jobs.values())
        _wait_while(lambda: self._threads.busy or any(each.busy for each in couriers), _STOP_S)
        for courier in couriers:
            courier.stopping.set()
        _wait_while(lambda: any(each.busy for each in couriers), 1)
        with suppress(RedisUnavailable):
            self._context.roster.sign({})
        self._crew.leave()


def _replay(context: Context, assignment: Assignment, threads: Threads, hooks_given: bool) -> None:
    """Only a webhook on its own command line is called."""
    listed = context.reader.cameras()
    posts = assignment.posts(listed)
    couriers = [
        Courier(context.store, post.camera, identity, post.watches[identity].question, url, replay=True)
        for post in (posts if hooks_given else ())
        for identity, url in post.hooks
    ]
    for courier in couriers:
        courier.begin()
    replays: list[Replay | CaptionsReplay] = [Replay(context, post) for post in posts]
    replays += [CaptionsReplay(context, camera) for camera in assignment.captioned(listed)]
    for replay in replays:
        threads.start(replay.run)
    log.info("watching")
    notify(ready=1, status="Working")
    _wait_while(lambda: threads.busy and not threads.stopping.is_set(), float("inf"))
    for replay in replays:
        replay.stopping.set()
    for courier in couriers:
        courier.ring()
    _wait_while(lambda: any(each.busy for each in couriers) and not threads.stopping.is_set(), _WEBHOOK_WAIT_S)
    threads.raise_failure()
    if not any(replay.asker.answers for replay in replays):
        for unserved in filter(None, (replay.asker.unserved for replay in replays)):
            raise unserved
    if any(courier.busy for courier in couriers) and not threads.stopping.is_set():
        raise StillskipError("a webhook has not taken every alert; they wait in Redis for the next run")


def _check_stored(reader: Reader, request: Request) -> None:
    if request.camera is None:
        return
    listed = reader.cameras()
    for source in {zone_camera(request.camera, watch.zone) for watch in request.watches} or {request.camera}:
        if source not in listed and request.replay:
            raise StillskipError(f"nothing is stored for camera {source}; there are: {', '.join(listed) or 'none'}")
        if source not in listed:
            log.warning("this camera has not published yet; waiting for it", camera=source)


def run_worker(
    load: Callable[[], Config],
    request: Request,
    show: Callable[[Note], None],
    reload: threading.Event,
    only_given: bool,
) -> None:
    """`load` is called again whenever `reload` is set. With `only_given`, no model but the configured one is used."""
    config = load()
    settings, threads = config.settings, Threads()
    allow_many_files()
    reader, store = Reader(settings.redis_url()), RedisStore(settings.redis_url())

    def assign(loaded: Config) -> Assignment:
        if loaded.settings.fleet != settings.fleet:
            raise StillskipError("fleet has changed, which needs a restart")
        return Assignment(Fleet.followed(loaded, store.connection), request)

    assignment = assign(config)
    crew = Crew(assignment.fleet, "worker", joins=not assignment.given)
    store.connection.ping()
    _check_stored(reader, request)
    # The daemon is often on the same machine, and threads that compete for cores spend them on waiting.
    backends = Backends(settings, only_given, threads=max(1, usable_cores() // 2))
    context = Context(settings, reader, store, backends, Roster(store, settings.reclaim_after, crew.name), show)
    if request.replay:
        _replay(context, assignment, threads, hooks_given=bool(request.watches))
    else:
        LiveWorker(context, assignment, crew, threads).run(reload, lambda: assign(load()))
    threads.raise_failure()
