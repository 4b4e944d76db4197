"""Looks at every watched camera in turn, and tells each sink of the troubles of its watches.

Workers, daemons and consoles all run one, and a lease picks the one that speaks. That Redis or the disk has failed
is told from memory, by the leader and by one deputy on another machine.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from stillskip.config import Settings, Watch, zone_camera
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.members import Members
from stillskip.fleet.store import ConfigStore
from stillskip.notify.health.channel import Channel
from stillskip.notify.health.notices import SinkHealth
from stillskip.notify.health.store import CAMERA, SINK, HealthStore, Role
from stillskip.notify.sinks import Sink
from stillskip.notify.sinks.registry import SinkFactory, UnusableSink
from stillskip.notify.troubles import CameraHealth, Loss, Trouble
from stillskip.records import RedisStore
from stillskip.runtime import Backoff, Retry, Service, wait_while
from stillskip.runtime.machine import disk_problem
from stillskip.watch.alert_state import digest
from stillskip.watch.plan import WatchPlan, WatchRequest

_EVERY_S, _LONGEST_S = 0.5, 2.5


class Parts(Protocol):
    """What a process that runs the others knows of them, and Redis does not."""

    @property
    def starting(self) -> bool:
        """That nothing runs as yet is then no trouble. The time is told afterwards, if a camera has lost it."""

    def archiver_failure(self) -> str | None: ...


@dataclass
class _Audience:
    """A sink, and the watches that it hears of."""

    sink: Sink
    watches: dict[str, dict[str, Watch]] = field(default_factory=dict)  # by camera and id
    hears_all: bool = False  # it is among `notify_health`

    def watches_on(self, camera: str, *times_ns: int) -> list[str]:
        return [name for name, watch in self.watches.get(camera, {}).items() if any(map(watch.is_on, times_ns))]

    def hears(self, camera: str, trouble: Trouble, now_ns: int) -> bool:
        return self.hears_all or (bool(watches := self.watches_on(camera, now_ns)) and trouble.concerns(watches))


@dataclass(frozen=True)
class _Subjects:
    """What is monitored, and for whom."""

    watches: dict[str, list[str]]  # their ids, by camera
    zones: dict[str, list[str]]  # the names that those with a watch are published under
    audiences: dict[str, _Audience]  # by a digest of the address

    @classmethod
    def of(cls, plan: WatchPlan, listed: list[str], sinks: SinkFactory) -> "_Subjects":
        operators = sinks.all_at(plan.fleet.config.settings.notify_health)
        paused = plan.fleet.names - set(plan.fleet.active)
        cameras = [name for name in plan.cameras(listed) if name not in paused] if operators else []
        subjects = cls({name: [] for name in cameras}, {name: [] for name in cameras}, {})

        def audience(sink: Sink) -> _Audience:
            return subjects.audiences.setdefault(digest(sink.address), _Audience(sink))

        def sinks_of(watch: Watch) -> list[Sink]:
            named = [*sinks.of(watch), *sinks.at("mqtt")] if watch.health else []
            return [sink for sink in named if not isinstance(sink, UnusableSink)]

        for sink in operators:
            audience(sink).hears_all = True
        for group in plan.groups(listed):
            if group.camera in paused:  # its sinks stay, to hear the end of what they have been told
                for sink in (sink for watch in group.watches.values() for sink in sinks_of(watch)):
                    audience(sink)
                continue
            subjects.watches.setdefault(group.camera, []).extend(group.watches)
            zones = subjects.zones.setdefault(group.camera, [])
            zones += [zone_camera(group.camera, group.zone)] if group.zone else []
            for name, watch in group.watches.items():
                for sink in sinks_of(watch):
                    audience(sink).watches.setdefault(group.camera, {})[name] = watch
        return subjects


def _health_of(audience: _Audience, name: str, saved: Mapping[str, str]) -> SinkHealth:
    """A new sink may be an address that was mended, so it takes over the losses that wait for others."""
    if SINK + name in saved:
        return SinkHealth.parse(saved[SINK + name])
    others = (SinkHealth.parse(text) for field_name, text in saved.items() if field_name.startswith(SINK))
    return SinkHealth(losses=list({item for each in others for item in each.losses if item.camera in audience.watches}))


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
        self._subjects = _Subjects({}, {}, {})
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
            self._basis, self._subjects = basis, _Subjects.of(plan, self._listed, self._sinks)
        if plan.scope != self._health_store.scope:
            self._health_store, self._role = HealthStore(self._store, plan.scope, self._process_role), "none"

    def check(self) -> None:
        plan, problem = self._planned(), None
        settings = plan.fleet.config.settings
        try:
            self._follow_plan(plan)
            self._listed = self._store.cameras() if plan.takes_all else []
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
        gone += [SINK + name for name in self._channels.keys() - subjects.audiences.keys()]
        self._cameras = {
            name: self._cameras.get(name) or CameraHealth.parse(saved.get(CAMERA + name, "{}"))
            for name in subjects.watches
        }
        self._channels = self._channels_for(self._channels, saved)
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

    def _note_sent(self) -> None:
        """At once, so that a successor neither repeats a notice nor fails to end it."""
        with suppress(RedisUnavailable):
            self._save({})

    def _channels_for(self, earlier: Mapping[str, Channel], saved: Mapping[str, str]) -> dict[str, Channel]:
        channels = {}
        for name, audience in self._subjects.audiences.items():
            channels[name] = earlier.get(name) or Channel(
                audience.sink, _health_of(audience, name, saved), self._note_sent
            )
            channels[name].sink = audience.sink
        for name in earlier.keys() - channels.keys():
            earlier[name].stopped = True
        return channels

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
        self._own_channels = self._channels_for(self._own_channels, {})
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
