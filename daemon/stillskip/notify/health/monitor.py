"""Looks at every watched camera in turn, and tells each sink of the troubles of its watches.

Workers, daemons and consoles all run one, and a lease picks the one that speaks. That Redis or the disk has failed
is told from memory, by the leader and by one deputy on another machine.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from stillskip.config import Settings
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.members import Members
from stillskip.fleet.store import ConfigStore
from stillskip.notify.health.audiences import Subjects
from stillskip.notify.health.channel import Channel, channels_for
from stillskip.notify.health.store import CAMERA, SINK, HealthStore, Role
from stillskip.notify.sinks.registry import SinkFactory
from stillskip.notify.troubles import CameraHealth, Loss, Trouble
from stillskip.records import RedisStore
from stillskip.runtime import Backoff, Retry, Service, wait_while
from stillskip.runtime.machine import disk_problem
from stillskip.watch.plan import WatchPlan, WatchRequest

_EVERY_S, _LONGEST_S = 0.5, 2.5


class Parts(Protocol):
    """What a process that runs the others knows of them, and Redis does not."""

    @property
    def starting(self) -> bool:
        """That nothing runs as yet is then no trouble. The time is told afterwards, if a camera has lost it."""

    def archiver_failure(self) -> str | None: ...


class HealthMonitor:
    """One process's monitor of a plan's watches."""

    def __init__(
        self,
        store: RedisStore,
        planned: Callable[[], WatchPlan],
        sinks: SinkFactory,
        role: str,
        parts: Parts | None = None,
    ) -> None:
        self._parts = parts
        self._store, self._planned, self._sinks, self._process_role = store, planned, sinks, role
        self._health_store = HealthStore(store, planned().scope, role)
        self._members = Members(store.connection, planned().fleet.name)
        self._role: Role | None = None  # until Redis has answered, it is on its own
        self._listed: list[str] = []
        self._basis: object = None
        self._subjects = Subjects({}, {}, {})
        self._cameras: dict[str, CameraHealth] = {}
        self._channels: dict[str, Channel] = {}  # the leader's, as `audiences`
        self._own_channels: dict[str, Channel] = {}  # for what cannot be stored
        self._own_trouble: Trouble | None = None
        self._archive_trouble: Trouble | None = None
        self._retry, self._saving = Retry(Backoff(_EVERY_S, _EVERY_S)), threading.Lock()

    def start(self, service: Service) -> None:
        def run() -> None:
            while not service.stopping.is_set():
                started = time.thread_time()
                self.check()
                service.stopping.wait(min(_LONGEST_S, max(_EVERY_S, 20 * (time.thread_time() - started))))
            channels = [*self._channels.values(), *self._own_channels.values()]
            wait_while(lambda: any(each.sending for each in channels), _LONGEST_S)
            for channel in channels:
                channel.stopped = True
            self._health_store.resign()

        service.start_thread("health", run)

    def _follow_plan(self, plan: WatchPlan) -> None:
        if (basis := (plan, plan.fleet.version, self._listed)) != self._basis:
            self._basis, self._subjects = basis, Subjects.of(plan, self._listed, self._sinks)
        if plan.scope != self._health_store.scope:
            self._health_store, self._role = HealthStore(self._store, plan.scope, self._process_role), "none"

    def check(self) -> None:
        plan, problem = self._planned(), None
        settings = plan.fleet.config.settings
        try:
            self._follow_plan(plan)  # first without Redis, for the sinks that must hear of its failure
            self._listed = self._store.cameras() if plan.takes_all else []
            self._follow_plan(plan)
            has_work = self._subjects.watches or self._cameras or self._channels
            if has_work and not (self._parts and self._parts.starting):
                self._check_cameras(settings)
            self._retry.succeeded()
        except RedisUnavailable as error:
            problem = str(error)
        except Exception as error:  # it must not take the process down, whose other work may be sound
            self._retry.report(error)
        self._check_own(settings, problem)

    def _check_cameras(self, settings: Settings) -> None:
        role = self._health_store.elect()
        leads = role in ("leader", "successor")
        if role == "successor" or leads != (self._role == "leader"):
            for channel in self._channels.values():
                channel.stopped = True
            self._cameras, self._channels = {}, {}
            self._health_store.load()
        self._role = "leader" if leads else role
        if leads:
            self._lead(settings)

    def _lead(self, settings: Settings) -> None:
        subjects, saved, now_ns = self._subjects, self._health_store.saved, time.time_ns()
        gone = [CAMERA + name for name in self._cameras.keys() - subjects.watches.keys()]
        saved_sinks = {name.removeprefix(SINK): text for name, text in saved.items() if name.startswith(SINK)}
        has_workers_settings = self._process_role == "worker" or self._parts is not None  # which may name more sinks
        known_sinks = saved_sinks if has_workers_settings else self._channels
        gone += [SINK + name for name in known_sinks.keys() - subjects.audiences.keys()]
        self._cameras = {
            name: self._cameras.get(name) or CameraHealth.parse(saved.get(CAMERA + name, "{}"))
            for name in subjects.watches
        }
        self._channels = channels_for(subjects, self._channels, saved_sinks, self._save_at_once)
        losses: dict[str, list[Loss]] = {}
        for camera, look in self._health_store.look(self._cameras, subjects.zones).items():
            if new := self._cameras[camera].update(look, subjects.watches[camera], now_ns, settings.offline_after):
                losses[camera] = new
        troubles = [(camera, trouble) for camera, health in self._cameras.items() for trouble in health.troubles]
        troubles += [("", trouble) for trouble in filter(None, [self._of_archivers(now_ns)])]
        present = {(camera, trouble.cause) for camera, trouble in troubles}
        for name, audience in subjects.audiences.items():
            for camera, loss in ((camera, loss) for camera, own in losses.items() for loss in own):
                if audience.hears_all or audience.watches_on(camera, loss.since_ns, loss.until_ns):
                    self._channels[name].lose(camera, loss, now_ns)
        self._save(dict.fromkeys(gone, "") | {CAMERA + name: health.dump() for name, health in self._cameras.items()})
        for name, audience in subjects.audiences.items():
            wanted = {(camera, each.cause): each for camera, each in troubles if audience.hears(camera, each, now_ns)}
            self._channels[name].offer(wanted, present, now_ns, settings.offline_after)

    def _save(self, fields: Mapping[str, str]) -> None:
        """With what the sinks have been told."""
        with self._saving:
            self._health_store.save({SINK + name: each.dump() for name, each in self._channels.items()} | dict(fields))

    def _save_at_once(self) -> None:
        """Before and after a notice is sent, so that a successor neither fails to end it nor repeats it."""
        with suppress(RedisUnavailable):
            self._save({})

    def _of_archivers(self, now_ns: int) -> Trouble | None:
        members = self._members.look().members.values()
        problem = next((each.problem for each in members if each.role == "archiver" and each.problem), None)
        problem = problem or (self._parts.archiver_failure() if self._parts else None)
        self._archive_trouble = (self._archive_trouble or Trouble("archive", problem, now_ns)) if problem else None
        return self._archive_trouble

    def _check_own(self, settings: Settings, redis_problem: str | None) -> None:
        now_ns, earlier = time.time_ns(), self._own_trouble
        disk = disk_problem(settings.state_path) or ("No space left" in (redis_problem or "") and redis_problem)
        trouble = Trouble("disk" if disk else "redis", reason, now_ns) if (reason := disk or redis_problem) else None
        self._own_trouble = trouble = trouble and trouble._replace(since_ns=(earlier or trouble).since_ns)
        self._own_channels = channels_for(self._subjects, self._own_channels, {}, lambda: None)
        for name, audience in self._subjects.audiences.items():
            cameras = self._subjects.watches if audience.hears_all else audience.watches
            present = {(camera, trouble.cause): trouble for camera in cameras or [""]} if trouble else {}
            wanted = {key: each for key, each in present.items() if audience.hears(key[0], each, now_ns)}
            self._own_channels[name].offer(
                {} if self._role == "none" else wanted, present.keys(), now_ns, settings.offline_after
            )


def monitor_fleet(
    service: Service, store: RedisStore, fleet: ConfigStore, role: str, parts: Parts | None = None
) -> None:
    """Starts a monitor of the stored watches, in a process that runs none."""
    plan = WatchPlan(fleet, WatchRequest())
    HealthMonitor(store, lambda: plan, SinkFactory(fleet.config.settings), role, parts).start(service)
