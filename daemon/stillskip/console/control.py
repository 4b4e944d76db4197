"""What the HTTP layer needs of the daemon, which sits above it."""

from collections.abc import Mapping
from typing import Any, Protocol

from aiohttp import web

from stillskip.config import Camera, Settings
from stillskip.health import CameraHealth
from stillskip.ingest.supervisor import Source
from stillskip.metrics import Metrics
from stillskip.records.redis_store import RedisStore


class Running(Protocol):
    camera: Camera
    health: CameraHealth
    source: Source


class Cameras(Protocol):
    @property
    def running(self) -> Mapping[str, Running]: ...

    async def put(self, name: str, body: dict[str, Any], replace: bool) -> None: ...

    async def remove(self, name: str) -> None: ...


class Control(Protocol):
    settings: Settings
    metrics: Metrics
    store: RedisStore

    @property
    def fleet(self) -> Cameras: ...

    def unhealthy(self) -> str | None: ...

    def unready(self) -> str | None: ...

    def about(self) -> dict[str, Any]: ...


CONTROL: web.AppKey[Control] = web.AppKey("control")


class HttpError(Exception):
    """Becomes a JSON error reply."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def named_camera(request: web.Request) -> Running:
    name = request.match_info["name"]
    if (running := request.app[CONTROL].fleet.running.get(name)) is None:
        raise HttpError(404, f"there is no camera {name[:128]}")
    return running
