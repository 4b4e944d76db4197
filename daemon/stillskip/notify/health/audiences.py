"""Which sinks hear of which cameras' troubles."""

from dataclasses import dataclass, field

from stillskip.config import Watch, zone_camera
from stillskip.notify.sinks import Sink
from stillskip.notify.sinks.registry import SinkFactory, UnusableSink
from stillskip.notify.troubles import Trouble
from stillskip.watch.alert_state import digest
from stillskip.watch.plan import WatchPlan


@dataclass
class Audience:
    """A sink, and the watches that it hears of."""

    sink: Sink
    watches: dict[str, dict[str, Watch]] = field(default_factory=dict)  # by camera and id
    hears_all: bool = False  # it is among `notify_health`

    def watches_on(self, camera: str, *times_ns: int) -> list[str]:
        return [name for name, watch in self.watches.get(camera, {}).items() if any(map(watch.is_on, times_ns))]

    def hears(self, camera: str, trouble: Trouble, now_ns: int) -> bool:
        return self.hears_all or (bool(watches := self.watches_on(camera, now_ns)) and trouble.concerns(watches))


@dataclass(frozen=True)
class Subjects:
    """What is monitored, and for whom."""

    watches: dict[str, list[str]]  # their ids, by camera
    zones: dict[str, list[str]]  # the names that those with a watch are published under
    audiences: dict[str, Audience]  # by a digest of the address

    def cameras_of(self, audience: Audience) -> frozenset[str]:
        """Those that it hears of. The empty name stands for troubles that are no camera's."""
        return frozenset([*self.watches, ""] if audience.hears_all else audience.watches)

    @classmethod
    def of(cls, plan: WatchPlan, listed: list[str], sinks: SinkFactory) -> "Subjects":
        operators = sinks.all_at(plan.fleet.config.settings.notify_health)
        paused = plan.fleet.names - set(plan.fleet.active)
        cameras = [name for name in plan.cameras(listed) if name not in paused] if operators else []
        subjects = cls({name: [] for name in cameras}, {name: [] for name in cameras}, {})

        def audience(sink: Sink) -> Audience:
            return subjects.audiences.setdefault(digest(sink.address), Audience(sink))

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
