"""What the daemon needs of whoever decides which cameras it runs."""

from collections.abc import Mapping
from typing import Any, Protocol

from stillskip.config import Camera, Config
from stillskip.pipeline.messages import Loaded
from stillskip.pipeline.supervisor.whip_routes import WhipTarget


class CameraProvider(Protocol):
    """The source of the daemon's cameras.

    It keeps the daemon's `RunningCameras` in line with the settings. All of it runs on the event loop.
    """

    spool_slot: int
    """Daemons that share a state folder, and may run the same camera, have different ones."""

    @property
    def wanted(self) -> Mapping[str, Camera]:
        """The cameras to run now."""

    @property
    def whip_target(self) -> WhipTarget: ...

    @property
    def problem(self) -> str | None:
        """Why the daemon is not ready."""

    def about(self) -> dict[str, Any]:
        """For the daemon's status."""

    async def metrics(self) -> bytes: ...

    async def start(self, model: Loaded) -> None:
        """Starts the first cameras."""

    async def follow(self) -> None:
        """Applies changes until it is cancelled."""

    async def reload(self, config: Config) -> None: ...

    async def hand_over(self) -> None:
        """Before the cameras stop: returns when others are ready to take them."""

    async def leave(self) -> None:
        """After they have stopped."""
