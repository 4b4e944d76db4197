"""Chooses frames by timestamp, finds breaks in a stream, and gives each chosen frame its capture time.

Pure logic: the clocks are arguments.
"""

import math
import time
from dataclasses import dataclass

from stillskip.messages.steps import Stamp
from stillskip.units import NS

_BACKWARDS_S = 0.5  # a smaller step back is reordering, and the frame is passed over
_JUMP_S = 5.0  # live timestamps that run this far ahead of real time have jumped
_FILE_JUMP_S = 60.0
_BEHIND_S = 30.0
_CLOCK_STEP_S = 2.0
_CAMERA_CLOCK_S = 5.0  # a camera's clock is believed while it is this close to ours
_CREEP = 0.01  # how fast a camera's timestamps may fall behind our clock


@dataclass(frozen=True, slots=True)
class Arrival:
    monotonic_s: float
    wall_ns: int

    @classmethod
    def now(cls) -> "Arrival":
        return cls(time.monotonic(), time.time_ns())


class Timeline:
    """One per camera, across reconnects. For a file, `file_start_ns` is the capture time of its first frame."""

    def __init__(self, fps: float, file_start_ns: int | None = None, bursty: bool = False) -> None:
        self.fps = fps
        self.bursty = bursty  # whole segments arrive at once, so arrival says little about a jump
        self._file_ns = file_start_ns
        self._epoch = self._last_ns = 0
        self._broken = True
        self._given: float | None = None
        self._pts = self._origin = self._due = self._offset = 0.0
        self._arrival = Arrival(0, 0)

    def cut(self) -> None:
        """The next frame starts a new epoch."""
        self._broken = True

    def _jumped(self, pts: float, arrival: Arrival) -> bool:
        advance = pts - self._pts
        if self._file_ns is not None:
            return not -_BACKWARDS_S <= advance <= _FILE_JUMP_S
        elapsed = arrival.monotonic_s - self._arrival.monotonic_s
        return (
            advance < -_BACKWARDS_S
            or advance - elapsed > (_FILE_JUMP_S if self.bursty else _JUMP_S)
            or arrival.monotonic_s - pts - self._offset > _BEHIND_S
            or abs((arrival.wall_ns - self._arrival.wall_ns) / NS - elapsed) > _CLOCK_STEP_S
        )

    def _start_epoch(self, pts: float, arrival: Arrival) -> None:
        if self._file_ns is not None and self._epoch:
            self._file_ns = self._last_ns + round(NS / self.fps)
        self._epoch = max(self._epoch + 1, arrival.wall_ns // 10**6)
        self._pts = self._origin = self._due = pts
        self._offset, self._last_ns, self._broken = math.inf, 0, False

    def stamp(
        self, pts: float | None, arrival: Arrival, duration_s: float = 0.04, camera_ns: int | None = None
    ) -> Stamp | None:
        """Called for every frame. None means that the frame is not sampled.

        A frame without a new `pts` follows the last by `duration_s` in a file, and by its arrival when live.
        `camera_ns` is the camera's own clock at pts 0.
        """
        stuck, self._given = pts == self._given, pts
        if pts is None or (stuck and not self._broken):
            gap = duration_s if self._file_ns is not None else arrival.monotonic_s - self._arrival.monotonic_s
            pts = self._pts + gap if self._epoch else 0.0
        if self._broken or self._jumped(pts, arrival):
            self._start_epoch(pts, arrival)
        # The least delay yet seen is the best guess at when frames are taken.
        self._offset = min(self._offset + _CREEP * max(0, pts - self._pts), arrival.monotonic_s - pts)
        self._pts, self._arrival = max(self._pts, pts), arrival
        slack = min(0.001, 0.01 / self.fps)  # containers round timestamps
        if pts < self._due - slack:
            return None
        self._due += (math.floor((pts - self._due + slack) * self.fps) + 1) / self.fps
        if self._file_ns is not None:
            time_ns, camera_ns = self._file_ns + round((pts - self._origin) * NS), None
        else:
            time_ns = arrival.wall_ns - round((arrival.monotonic_s - pts - self._offset) * NS)
        self._last_ns = max(time_ns, self._last_ns + 1)
        if camera_ns is not None:
            camera_ns += round(pts * NS)
        sane = camera_ns is not None and abs(camera_ns - time_ns) < _CAMERA_CLOCK_S * NS
        return Stamp(self._epoch, pts, self._last_ns, camera_ns if sane else None)
