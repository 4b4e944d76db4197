"""Finds gaps: intervals between frames that are unusual for the source, and leave a tick without a frame."""

import statistics
from collections import deque
from dataclasses import dataclass

from stillskip.units import NS

_UNUSUAL, _TICKS = 1.75, 1.5
_LATEST, _MANY = 8, 64
_DOUBTED = 16  # for so many frames, an interval may yet turn out to have been unusual


@dataclass(frozen=True)
class Pause:
    """An interval between two sampled frames, with their capture times."""

    epoch: int
    since_ns: int
    until_ns: int
    interval_s: float  # the longest without any frame
    frames_before: int


class GapFinder:
    """The detector of gaps in one stream, which learns its usual frame interval."""

    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._latest: deque[float] = deque(maxlen=_LATEST)  # intervals
        self._many: deque[float] = deque(maxlen=_MANY)
        self._frames = 0
        self.usual_s = 0.0  # the middle one of the latest intervals, so that a few holes do not make the next usual
        self._doubted: list[Pause] = []
        self._doubted_s, self._unusual = 0.0, False  # since the last sampled frame

    @property
    def settled_s(self) -> float:
        """The middle one of so many intervals that a burst does not sway it."""
        return statistics.median_low(self._many or [0.0])

    def note(self, interval_s: float, least_s: float, lost: bool) -> None:
        """For every frame but the first. Unless frames are known to be `lost`, a hole is longer than `least_s`."""
        if lost:
            self._unusual |= interval_s > _UNUSUAL * self.usual_s
            return
        if interval_s > least_s:
            self._unusual |= self._is_unusual(interval_s)
            self._doubted_s = max(self._doubted_s, interval_s)
        if interval_s > 0:
            self._latest.append(interval_s)
            self._many.append(interval_s)
            self._frames += 1
            ordered = sorted(self._latest)
            self.usual_s = ordered[max(0, min(len(ordered) // 2, len(ordered) - 2))]

    def _is_unusual(self, interval_s: float) -> bool:
        return len(self._latest) > 1 and interval_s > _UNUSUAL * self.usual_s

    def between(self, since_ns: int, until_ns: int, epoch: int | None) -> bool:
        """Whether there is a hole between two sampled frames. With an `epoch`, later frames may still show one."""
        missed_a_tick = (until_ns - since_ns) * self._fps > _TICKS * NS
        hole = missed_a_tick and self._unusual
        if missed_a_tick and not hole and self._doubted_s and epoch is not None:
            self._doubted.append(Pause(epoch, since_ns, until_ns, self._doubted_s, self._frames))
        self._doubted_s, self._unusual = 0.0, False
        return hole

    def take_earlier(self) -> list[Pause]:
        """At the start, or among many holes, only later frames tell a hole from a slow source. Each is given once."""
        gaps = [pause for pause in self._doubted if self._is_unusual(pause.interval_s)]
        recent = [pause for pause in self._doubted if self._frames - pause.frames_before < _DOUBTED]
        self._doubted = [pause for pause in recent if pause not in gaps]
        return gaps
