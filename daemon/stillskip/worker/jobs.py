"""The jobs of a live worker, kept in line with what is stored and with its peers."""

from functools import partial

from stillskip.config import zone_camera
from stillskip.coord import key
from stillskip.fleet.placement.peers import Peers
from stillskip.notify import digest
from stillskip.notify.routes import Router
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.records.coverage.watches import REGISTRATION
from stillskip.runtime.scheduler import Scheduler, Task
from stillskip.watch import metrics
from stillskip.watch.caption_job import CaptionJob
from stillskip.watch.job import Job, WorkerContext
from stillskip.watch.live.watch_job import WatchJob
from stillskip.watch.plan import WatchGroup, WatchPlan
from stillskip.watch.worker_assignment import SignUp, WorkerTrouble
from stillskip.worker.poller import Poller

_LEAST_THREADS = 8


def _priority(task: Task) -> int:
    return task.llm.priority if isinstance(task, Job) else 0


class Jobs:
    """A worker's jobs, and the threads that they share. One thread at a time may change them."""

    def __init__(self, context: WorkerContext, plan: WatchPlan, peers: Peers, sinks: SinkFactory) -> None:
        self._context, self.plan, self._peers, self._sinks = context, plan, peers, sinks
        self.router, self.poller = Router(context, sinks), Poller(context.store, self._wake_readers)
        self._live = Scheduler("watches", max(_LEAST_THREADS, context.settings.engine_requests), priority=_priority)
        self._late = Scheduler("late", threads=2)  # more would only stand in the LLM's queue before live frames
        self._captions = Scheduler("captions", max(2, context.settings.engine_requests // 4))
        self._jobs: dict[tuple[str, str], Job] = {}  # by the camera that each reads, and what it does
        self._readers: dict[str, list[Job]] = {}  # by that camera
        self._basis: object = None
        self.groups: list[WatchGroup] = []  # of the whole plan
        self._owned: dict[Job, frozenset[str]] = {}
        self.first_listed = set(context.store.cameras())
        self._leftovers = [] if plan.given else self._registered()

    def _registered(self) -> list[tuple[str, str | None]]:
        """The cameras and zones that have had watches, which may have been removed while no worker ran."""
        fields = self._context.store.ask_each(sorted(self.first_listed), lambda name: ("HGETALL", key(name, "states")))
        pairs = ((camera, name.decode()) for camera, names in fields.items() for name in names)
        return list({(camera, name.split(":")[1] or None) for camera, name in pairs if name.startswith(REGISTRATION)})

    @property
    def watch_jobs(self) -> list[WatchJob]:
        return [job for job in self._jobs.values() if isinstance(job, WatchJob)]

    @property
    def begun(self) -> bool:
        return all(job.begun for job in self._jobs.values()) and not any(job.outdated for job in self.watch_jobs)

    @property
    def busy(self) -> bool:
        return self._live.busy or self.router.busy

    @property
    def cameras_owned(self) -> int:
        return len({job.source for job, owned in self._owned.items() if owned})

    @property
    def cameras_waiting(self) -> int:
        """For an engine that is down."""
        return sum(bool(job.llm.outage) for job in self._jobs.values())

    def _wake(self, job: Job) -> None:
        (self._captions if isinstance(job, CaptionJob) else self._live).wake(job)

    def _wake_readers(self, source: str) -> None:
        for job in self._readers.get(source, ()):
            self._wake(job)

    def _is_newcomer(self, camera: str) -> bool:
        return camera not in self.first_listed and not self.plan.names(camera)

    def _group(self, camera: str, zone: str | None) -> WatchGroup:
        return self.plan.group(camera, zone)

    def _watch_job(self, camera: str, zone: str | None) -> Job:
        planned, crowded = partial(self._group, camera, zone), lambda: self._live.saturated
        return WatchJob(self._context, planned, self.router, self._late, crowded, self._is_newcomer(camera))

    def _wanted(self, listed: list[str]) -> dict[tuple[str, str], Job]:
        context, plan, peers, jobs = self._context, self.plan, self._peers, {}
        self.groups = plan.groups(listed)
        unfinished = [(job.group.camera, job.group.zone) for job in self.watch_jobs]
        for camera, zone in dict.fromkeys(
            [*((each.camera, each.zone) for each in self.groups), *unfinished, *self._leftovers]
        ):
            if peers.may_take(source := zone_camera(camera, zone)):
                name = source, f"watches of {camera}"
                jobs[name] = self._jobs.get(name) or self._watch_job(camera, zone)
        self._leftovers = []
        for camera in filter(peers.may_take, plan.captioned(listed)):
            name = camera, "captions"
            jobs[name] = self._jobs.get(name) or CaptionJob(context, camera, self._is_newcomer(camera))
        if context.settings.digest:
            name, sinks = (digest.SOURCE, "digest"), self._sinks.all_at(context.settings.notify_digest)
            jobs[name] = self._jobs.get(name) or digest.DigestJob(context, sinks)
        return jobs

    def _set(self, jobs: dict[tuple[str, str], Job]) -> None:
        for job in (job for name, job in self._jobs.items() if name not in jobs):
            job.stopping.set()
            self._wake(job)
            for registration in job.registered.values() if isinstance(job, WatchJob) else ():
                self.router.release(job.notices.camera, registration.identity)
        readers: dict[str, list[Job]] = {}
        for job in jobs.values():
            readers.setdefault(job.source, []).append(job)
        self._jobs, self._readers = jobs, readers

    def _sign_ups(self, engine_problem: str | None) -> dict[str, SignUp]:
        sign_ups: dict[str, SignUp] = {}
        for job in self._jobs.values():
            sign_up = sign_ups.setdefault(job.source, SignUp())
            if isinstance(job, WatchJob):
                job.tasks = frozenset(job.planned().watches)
                undelivered = self.router.troubles(job.group.camera)
                sign_up.troubles += [each for each in undelivered if each.tasks[0] in job.tasks]
                if engine_problem and job.registered and not job.llm.outage:
                    sign_up.troubles.append(WorkerTrouble("engine", engine_problem, tuple(job.registered)))
            sign_up.tasks |= job.tasks
            sign_up.troubles += job.troubles()
            sign_up.positions |= {job.kind: position} if (position := job.position) else {}
        return sign_ups

    def update(self, engine_problem: str | None) -> bool:
        """Brings the jobs in line with the plan, and signs up for them. True if the plan has changed."""
        context, plan = self._context, self.plan
        listed = context.store.cameras() if plan.takes_all else []
        earlier, self._basis = self._basis, (plan, plan.fleet.version, self._peers.names, listed)
        jobs = self._wanted(listed) if earlier != self._basis else self._jobs
        self._set({name: job for name, job in jobs.items() if not (isinstance(job, WatchJob) and job.is_finished)})
        context.assignment.heartbeat(self._sign_ups(engine_problem))
        owned_before, self._owned = self._owned, {job: job.owned() for job in self._jobs.values()}
        for job, owned in self._owned.items():
            if owned != owned_before.get(job) or (isinstance(job, WatchJob) and job.outdated):
                self._wake(job)
        self.poller.cameras = list({job.source for job, owned in self._owned.items() if owned})
        metrics.WAITING.set(self.cameras_waiting)
        self.router.drop_retired()
        return earlier != self._basis

    def stop(self) -> None:
        """The dispatchers go on."""
        for job in self._jobs.values():
            job.stopping.set()
            self._wake(job)
