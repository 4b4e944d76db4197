"""What the HTTP layer needs of the daemon, which sits above it."""

from collections.abc import Mapping
from typing import Any, Protocol

from aiohttp import web

from stillskip.config import Camera, Settings
from stillskip.messages.ingest import Answer, State, View
from stillskip.records.redis_store import RedisStore


class Health(Protocol):
    @property
    def state(self) -> State: ...

    @property
    def error(self) -> str | None: ...

    @property
    def view(self) -> View | None: ...

    @property
    def retained(self) -> list[int]: ...

    def report(self) -> dict[str, Any]: ...


class Whip(Protocol):
    @property
    def busy(self) -> bool: ...

    async def offer(self, sdp: str) -> Answer: ...

    async def hang_up(self, session: str) -> bool: ...


class Running(Protocol):
    @property
    def camera(self) -> Camera: ...

    @property
    def health(self) -> Health: ...

    @property
    def whip(self) -> Whip: ...

    @property
    def whole(self) -> "Running | None":
        """Of a zone, its camera."""

    async def snapshot(self) -> bytes | None: ...


class Cameras(Protocol):
    @property
    def running(self) -> Mapping[str, Running]: ...

    @property
    def with_zones(self) -> Mapping[str, Running]: ...

    async def put(self, name: str, body: dict[str, Any], replace: bool) -> None: ...

    async def remove(self, name: str) -> None: ...


class Control(Protocol):
    settings: Settings
    store: RedisStore

    @property
    def cameras(self) -> Cameras: ...

    def unhealthy(self) -> str | None: ...

    def unready(self) -> str | None: ...

    def about(self) -> dict[str, Any]: ...

    def metrics(self, lags: Mapping[str, Mapping[str, float]]) -> bytes:
        """`lags` are in seconds, by camera and consumer group."""


CONTROL: web.AppKey[Control] = web.AppKey("control")


class HttpError(Exception):
    """Becomes a JSON error reply."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def named_camera(request: web.Request) -> Running:
    name = request.match_info["name"]
    cameras = request.app[CONTROL].cameras
    if (running := cameras.running.get(name) or cameras.with_zones.get(name)) is None:
        raise HttpError(404, f"there is no camera {name[:128]}")
    if running.whole and request.method not in ("GET", "HEAD"):
        raise HttpError(400, f"{name} is a zone; change the camera {running.whole.camera.name}")
    return running
