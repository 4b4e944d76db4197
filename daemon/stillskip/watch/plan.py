"""Which cameras get which watches and captions: those named on the command line, or else the stored ones."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

from stillskip import limits
from stillskip.config import Config, Watch, validate
from stillskip.errors import ConfigError
from stillskip.fleet.store import ConfigStore, starting_with
from stillskip.fleet.store.documents import EVERY_CAMERA, WATCH
from stillskip.fleet.store.encryption import has_masks
from stillskip.fleet.store.watch_history import EarlierRules, earlier_rules
from stillskip.runtime import log
from stillskip.watch.alert_state import digest, watch_id


@dataclass(frozen=True)
class WatchRequest:
    """What the command line asks for."""

    camera: str | None = None
    watches: Sequence[Watch] = ()
    captions: bool = False
    replay: bool = False


@dataclass(frozen=True)
class WatchGroup:
    """The watches that look at one camera's whole picture, or at one of its zones."""

    camera: str
    zone: str | None
    watches: dict[str, Watch]  # by id
    origin: str = ""  # the fleet or the file that has them. Empty for the command line.
    earlier: dict[str, list[EarlierRules]] = field(default_factory=dict)  # by id, of those that are gone too
    left_out: frozenset[str] = frozenset()  # the ids of those that this process cannot read
    others: tuple[Watch, ...] = ()  # all of the camera's, if any of these names one in its `all`

    def by_identity(self) -> dict[str, Watch]:
        """As if all were new."""
        watches: dict[str, Watch] = {}
        for stored_id, watch in self.watches.items():
            watches[new_identity(stored_id, watch, watches)] = watch
        return watches


def new_identity(stored_id: str, watch: Watch, taken: Container[str]) -> str:
    identity = watch_id(watch)
    while identity in taken:
        identity = digest(identity, stored_id)
    return identity


@dataclass(frozen=True)
class _Duties:
    """One camera's watches, and whether it is captioned."""

    whole: WatchGroup  # with the watches of all its zones
    captions: bool = False

    def group(self, zone: str | None) -> WatchGroup:
        watches = {stored_id: watch for stored_id, watch in self.whole.watches.items() if watch.zone == zone}
        others = tuple(self.whole.watches.values()) if any(watch.also for watch in watches.values()) else ()
        return replace(self.whole, zone=zone, watches=watches, others=others)

    @cached_property
    def groups(self) -> dict[str | None, WatchGroup]:
        return {watch.zone: self.group(watch.zone) for watch in self.whole.watches.values()}


def _unsnoozed(watch: Watch) -> Watch:
    return watch.model_copy(update={"snooze_until": None})


def _file_origin(config: Config) -> str:
    """Machines that share a Redis may each have a file of the same name, with other cameras in it."""
    return f"file {config.path.name if config.path else ''} {min(config.entries, default='')}"


class WatchPlan:
    """The watches and captions that a worker should run, by camera."""

    def __init__(self, fleet: ConfigStore, request: WatchRequest) -> None:
        self.fleet, self._request = fleet, request
        self.given = request.camera is not None  # so it shares no work with the fleet's workers by rank
        self._known: dict[str, tuple[object, _Duties]] = {}
        # It is also for the cameras that only Redis knows. A fleet has no others than its own.
        self.takes_all = fleet.alone and request.camera is None
        self.origin = "" if request.watches else _file_origin(fleet.config) if fleet.alone else fleet.name

    @property
    def scope(self) -> str:
        """The same in processes that have the same watches, even if those are edited."""
        return digest(self.origin, self._request.camera, [watch_id(each) for each in self._request.watches])

    def check(self) -> None:
        """That a worker can use it."""
        fleet, settings = self.fleet, self.fleet.config.settings
        zones = {zone for name in fleet.names for zone in fleet.layers(name).settings().get("zones", ())}
        for zone in {watch.zone for watch in settings.watch if fleet.alone} - {None, *zones}:
            raise ConfigError(f"watch names the zone {zone}, which no camera has")
        if fleet.alone and not (self._has_work() or settings.notify_health or settings.digest):
            raise ConfigError(
                'nothing to do: give CAMERA "QUESTION", --fleet, or --config with standing questions or captions'
            )

    def _has_work(self) -> bool:
        unnamed = ["a camera that nothing names"] if self.takes_all else []
        return any(duties.groups or duties.captions for duties in self._duties(unnamed).values())

    def _stored(self, camera: str) -> _Duties:
        layers, watches = self.fleet.layers(camera), {}
        for identity, values in layers.watches().items():
            if layers.locked and has_masks(values):
                log.error(f"a watch is left out: {self.fleet.key_problem}", camera=camera, watch=identity)
                continue
            try:
                watches[identity.removeprefix(WATCH)] = validate(Watch, values, f"cameras.{camera}.watch.")
            except ConfigError as error:  # a later version stored it
                log.error(f"a watch is left out: {error}")
        own = {name: _unsnoozed(each) if self._request.replay else each for name, each in watches.items()}
        left_out = frozenset(item.removeprefix(WATCH) for item in layers.watches()) - own.keys()
        whole = WatchGroup(camera, None, own, self.origin, earlier_rules(layers.parts), left_out)
        return _Duties(whole, layers.captions() or self._request.captions)

    def _given(self, camera: str) -> _Duties:
        watches = WatchGroup(camera, None, dict(zip(map(str, count()), self._request.watches, strict=False)))
        return _Duties(replace(watches, watches=watches.by_identity()), self._request.captions)

    def _of(self, camera: str) -> _Duties:
        basis = self.fleet.documents.get(camera), self.fleet.documents.get(EVERY_CAMERA), self.fleet.config
        if camera not in self._known or self._known[camera][0] != basis:
            self._known[camera] = basis, self._given(camera) if self._request.watches else self._stored(camera)
        return self._known[camera][1]

    def _duties(self, listed: Sequence[str]) -> dict[str, _Duties]:
        fleet, named = self.fleet, self._request.camera
        if named is not None:
            return {named: self._of(named)}
        documents = dict(fleet.documents) if fleet.alone else {}
        edited = [name for name, parts in documents.items() if limits.is_name(name) and starting_with(parts, WATCH)]
        others = {*listed, *edited} - fleet.names
        parents = {name: name.rpartition(".") for name in others}
        zones = {
            name
            for name, (parent, _, zone) in parents.items()
            if zone in fleet.layers(parent).settings().get("zones", ())
        }
        return {name: self._of(name) for name in sorted(fleet.names | others - zones)}

    def groups(self, listed: Sequence[str]) -> list[WatchGroup]:
        """`listed` are the cameras that Redis knows."""
        return [group for duties in self._duties(listed).values() for group in duties.groups.values()]

    def captioned(self, listed: Sequence[str]) -> list[str]:
        return [camera for camera, duties in self._duties(listed).items() if duties.captions]

    def group(self, camera: str, zone: str | None) -> WatchGroup:
        """It may be empty."""
        if not (self.takes_all or self.names(camera)):
            return WatchGroup(camera, zone, {}, self.origin)
        duties = self._of(camera)
        return duties.groups.get(zone) or duties.group(zone)

    def watches(self, camera: str) -> list[Watch]:
        """Of all its zones."""
        return list(self._of(camera).whole.watches.values())

    def cameras(self, listed: Sequence[str]) -> list[str]:
        return list(self._duties(listed))

    def names(self, camera: str) -> bool:
        return camera == self._request.camera or camera in self.fleet.names
