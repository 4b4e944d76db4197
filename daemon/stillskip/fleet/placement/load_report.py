"""What a daemon tells the fleet of its load. It does so now and then, so that a heartbeat stays small."""

import math
import time

from stillskip.fleet.placement.members import Measured
from stillskip.fleet.placement.planner import FULL
from stillskip.pipeline.supervisor.cameras import RunningCameras

_EVERY_S = 10.0


class LoadReport:
    """A daemon's measured load. Use it from the event loop, but for `take`."""

    def __init__(self, cameras: RunningCameras) -> None:
        self._cameras = cameras
        self.full_minutes = 0
        self._unsent: Measured | None = None
        self._measured_at, self._full_since = -math.inf, math.inf

    def _measure(self) -> Measured:
        loads, encode_s, cells = {}, 0.0, 0
        for name, owner in self._cameras.running.items():
            healths = [each.health for each in (owner, *owner.zones.values())]
            if shares := [share for health in healths if (share := health.load.share()) is not None]:
                loads[name] = round(sum(shares), 4)
            encode_s += sum(health.timings["encode"].total_s for health in healths if "encode" in health.timings)
            cells += sum(health.counts["cells_recomputed"] for health in healths)
        return Measured(loads, encode_s / cells if cells else None)

    def update(self) -> None:
        if (now_s := time.monotonic()) - self._measured_at < _EVERY_S:
            return
        self._measured_at, self._unsent = now_s, (measured := self._measure())
        self._full_since = min(self._full_since, now_s) if sum(measured.loads.values()) > FULL else math.inf
        self.full_minutes = int(max(0, now_s - self._full_since) / 60)

    def take(self) -> Measured | None:
        """What has been measured since the last call."""
        measured, self._unsent = self._unsent, None
        return measured
