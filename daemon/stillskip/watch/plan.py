"""Which cameras get which watches and captions: those named on the command line, or else the stored ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from stillskip import limits
from stillskip.config import Watch, validate
from stillskip.errors import ConfigError
from stillskip.fleet.store import ConfigStore, starting_with
from stillskip.fleet.store.documents import EVERY_CAMERA, WATCH
from stillskip.fleet.store.encryption import has_masks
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
    given: tuple[tuple[str, str | None, Watch], ...]  # each one's id and stored id. Two may differ only in their sinks.


def groups(camera: str, watches: Sequence[Watch], stored_ids: Sequence[str] = ()) -> list[WatchGroup]:
    found = []
    for zone in dict.fromkeys(watch.zone for watch in watches):
        own: dict[str, Watch] = {}
        given = []
        for watch, stored_id in zip_longest(watches, stored_ids):
            if watch.zone != zone:
                continue
            identity = watch_id(watch)
            if _manner(own.get(identity, watch)) != _manner(watch):
                identity = (
                    digest(identity, watch.cooldown)
                    if own[identity].cooldown != watch.cooldown
                    else digest(identity, stored_id)
                )
            own[identity] = watch
            given.append((identity, stored_id, watch))
        found.append(WatchGroup(camera, zone, own, tuple(given)))
    return found


def _manner(watch: Watch) -> tuple[object, ...]:
    return watch.cooldown, watch.armed, watch.snooze_until, watch.confirm


@dataclass(frozen=True)
class _Duties:
    """One camera's watches, and whether it is captioned."""

    watches: Sequence[Watch] = ()
    captions: bool = False
    stored_ids: Sequence[str] = ()


def _unsnoozed(watch: Watch) -> Watch:
    return watch.model_copy(update={"snooze_until": None})


class WatchPlan:
    """The watches and captions that a worker should run, by camera."""

    def __init__(self, fleet: ConfigStore, request: WatchRequest) -> None:
        self.fleet, self._request, settings = fleet, request, fleet.config.settings
        self.given = request.camera is not None  # so it shares no work with the fleet's workers by rank
        self._known: dict[str, tuple[object, _Duties]] = {}
        zones = {zone for name in fleet.names for zone in fleet.layers(name).settings().get("zones", ())}
        for zone in {watch.zone for watch in settings.watch if fleet.alone} - {None, *zones}:
            raise ConfigError(f"watch names the zone {zone}, which no camera has")
        # It is also for the cameras that only Redis knows. A fleet has no others than its own.
        self.takes_all = fleet.alone and request.camera is None
        if fleet.alone and not (self._has_work() or settings.notify_health or settings.digest):
            raise ConfigError(
                'nothing to do: give CAMERA "QUESTION", --fleet, or --config with standing questions or captions'
            )

    def _has_work(self) -> bool:
        unnamed = ["a camera that nothing names"] if self.takes_all else []
        return any(duties.watches or duties.captions for duties in self._duties(unnamed).values())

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
        own = [_unsnoozed(each) if self._request.replay else each for each in watches.values()]
        return _Duties(own, layers.captions() or self._request.captions, list(watches))

    def _of(self, camera: str) -> _Duties:
        if self._request.watches:
            return _Duties(self._request.watches, self._request.captions)
        basis = self.fleet.documents.get(camera), self.fleet.documents.get(EVERY_CAMERA)
        if camera not in self._known or self._known[camera][0] != basis:
            self._known[camera] = basis, self._stored(camera)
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
        return [
            group
            for camera, duties in self._duties(listed).items()
            for group in groups(camera, duties.watches, duties.stored_ids)
        ]

    def captioned(self, listed: Sequence[str]) -> list[str]:
        return [camera for camera, duties in self._duties(listed).items() if duties.captions]

    def groups_of(self, camera: str) -> list[WatchGroup]:
        duties = self._of(camera) if self.takes_all or self.names(camera) else _Duties()
        return groups(camera, duties.watches, duties.stored_ids)

    def cameras(self, listed: Sequence[str]) -> list[str]:
        return list(self._duties(listed))

    def names(self, camera: str) -> bool:
        return camera == self._request.camera or camera in self.fleet.names
