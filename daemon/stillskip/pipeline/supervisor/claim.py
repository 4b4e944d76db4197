"""A camera's lease on its name, and what its run does while another daemon has that."""

import asyncio
import time
from collections.abc import Sequence
from typing import Protocol

from stillskip.config import Camera
from stillskip.errors import CameraTaken
from stillskip.pipeline.messages import State
from stillskip.pipeline.publish.recorder import Outlet
from stillskip.pipeline.supervisor.camera_health import CameraHealth

CLAIM_S = 5.0


class Outlets(Protocol):
    """Whatever opens a camera's `Outlet`: the publisher, or the benchmark."""

    def open(self, camera: Camera) -> Outlet | None:
        """None while the camera's last outlet has yet to let go of the name."""


class NameClaim:
    """A camera's wait for the lease on its name, and the outlet that it then has."""

    def __init__(self, outlets: Outlets, health: CameraHealth) -> None:
        self._outlets, self._health = outlets, health
        self.outlet: Outlet | None = None

    @property
    def taken(self) -> bool:
        return self.outlet is not None and isinstance(self.outlet.problem, CameraTaken)

    async def claim(self, camera: Camera, may_stand_by: bool) -> Outlet:
        """Waits for as long as another daemon has the name. With Redis away, there is no telling, so it goes on.

        A run that `may_stand_by` connects meanwhile, so that it can take over from one frame to the next.
        """
        deadline = time.monotonic() + CLAIM_S
        while True:
            try:
                self.outlet = self.outlet or self._outlets.open(camera)
                if self.outlet is None or (not self.outlet.tried and time.monotonic() < deadline):
                    await asyncio.sleep(0.05)
                    continue
                if may_stand_by or not self.taken:
                    return self.outlet
                problem = str(self.outlet.problem)
            except CameraTaken as error:
                problem = str(error)
            self._health.move(State.REFUSED, problem)
            await asyncio.sleep(0.25)


def covered_until_ns(claims: Sequence[NameClaim]) -> int | None:
    """How far other daemons have published a camera and its zones. None while one still does."""
    if any(claim.taken for claim in claims):
        return None
    return max(claim.outlet.streams.covered_until_ns if claim.outlet else 0 for claim in claims)
