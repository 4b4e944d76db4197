"""Which cameras get which watches and captions: those named on the command line, or else the file's."""

from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.config import Config, Watch
from stillskip.config.camera import zone_camera
from stillskip.errors import ConfigError
from stillskip.watch.alerting import digest, watch_id


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    camera: str | None = None
    watches: Sequence[Watch] = ()
    captions: bool = False
    replay: bool = False


@dataclass(frozen=True)
class Post:
    """The watches that look at one camera's whole picture, or at one of its zones."""

    camera: str
    zone: str | None
    watches: dict[str, Watch]  # by id
    hooks: frozenset[tuple[str, str]]  # a watch's id, and a URL


def posts(camera: str, watches: Sequence[Watch]) -> list[Post]:
    found = []
    for zone in dict.fromkeys(watch.zone for watch in watches):
        own: dict[str, Watch] = {}
        hooks = set()
        for watch in (watch for watch in watches if watch.zone == zone):
            identity = watch_id(watch)
            if own.get(identity, watch).cooldown != watch.cooldown:
                identity = digest(identity, watch.cooldown)
            own[identity] = watch
            hooks |= {(identity, watch.webhook.get_secret_value())} if watch.webhook else set()
        found.append(Post(camera, zone, own, frozenset(hooks)))
    return found


@dataclass(frozen=True)
class _Duties:
    watches: Sequence[Watch] = ()
    captions: bool = False


class Assignment:
    def __init__(self, config: Config, request: Request) -> None:
        settings, cameras = config.settings, [config.camera(name, entry) for name, entry in config.entries.items()]
        self._zones = {zone_camera(camera.name, zone) for camera in cameras for zone in camera.zones}
        # A default watch with a zone is for the cameras that have that zone.
        default = _Duties([each for each in settings.watch if not each.zone], settings.captions or request.captions)
        own = {
            camera.name: _Duties(
                [watch for watch in camera.watch if not watch.zone or watch.zone in camera.zones],
                camera.captions or request.captions,
            )
            for camera in cameras
        }
        for zone in {watch.zone for watch in settings.watch} - {None, *(z for each in cameras for z in each.zones)}:
            raise ConfigError(f"watch names the zone {zone}, which no camera has")
        if request.camera is not None:
            given = _Duties(request.watches, request.captions) if request.watches else own.get(request.camera, default)
            own, default = {request.camera: given}, _Duties()
        self._own, self._default = own, default
        if not any(duties.watches or duties.captions for duties in (default, *own.values())):
            raise ConfigError('nothing to do: give CAMERA "QUESTION", or --config with standing questions or captions')
        asked = sorted({digest(watch.question, watch.threshold) for watch in request.watches})
        self.group = f"watch-{digest(asked)[:12]}" if asked else "watch"

    @property
    def takes_all(self) -> bool:
        """Also the cameras that the file does not name."""
        return bool(self._default.watches or self._default.captions)

    def _duties(self, listed: Sequence[str]) -> dict[str, _Duties]:
        return {name: self._default for name in listed if name not in self._zones} | self._own

    def posts(self, listed: Sequence[str]) -> list[Post]:
        """`listed` are the cameras that Redis knows."""
        return [post for camera, duties in self._duties(listed).items() for post in posts(camera, duties.watches)]

    def captioned(self, listed: Sequence[str]) -> list[str]:
        return [camera for camera, duties in self._duties(listed).items() if duties.captions]

    def names(self, camera: str) -> bool:
        return camera in self._own
