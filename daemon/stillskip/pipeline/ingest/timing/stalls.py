"""After a stall, the camera's or our own, frames that are read may be old. Pure logic."""

import math
from dataclasses import dataclass

from stillskip.pipeline.ingest.timing.drift import SILENCE_S, TOGETHER_S, Arrival

JITTER_S = 1.0  # arrivals may be out by so much
_PAUSED_S = 0.5  # a late stream that for so long does not catch up has paused
_STEADY_S, _SAME_S = 0.02, 0.25  # lateness is the same while it has not fallen by the one, or risen by the other
_STALLS = 4  # in a row; after those, a source has become slower, or sends in bursts


def _is_silence(interval_s: float, usual_s: float) -> bool:
    return interval_s > max(SILENCE_S, 3 * usual_s)


@dataclass(frozen=True, slots=True)
class _Late:
    """A frame that came late: when, and by how much."""

    at_s: float
    by_s: float


class Lateness:
    """One period in which frames with timestamps come late. The stream either catches up, or has paused.

    Only the last frame of a burst shows how late the stream is, so each frame is judged when the next one comes.
    """

    def __init__(self, now_s: float, late_s: float, catching_up: bool = False) -> None:
        self._last = self._level = _Late(now_s, late_s)
        self._max_s = late_s
        self.catching_up = catching_up
        self.paused_s = 0.0  # for how long the camera's clock stood still, once that is clear

    def observe(self, now_s: float, late_s: float, usual_s: float) -> None:
        last, level = self._last, self._level
        self._last, self._max_s = _Late(now_s, late_s), max(self._max_s, late_s)
        advance_s = (now_s - late_s) - (last.at_s - last.by_s)
        if _is_silence(advance_s, usual_s):  # its clock ran on through a stall, so this frame is late from another
            self._level = self._last
        elif late_s < last.by_s - _STEADY_S:
            self.catching_up |= now_s - last.at_s < TOGETHER_S
        elif not -_STEADY_S <= last.by_s - level.by_s <= _SAME_S:
            self._level = last
        elif last.at_s - level.at_s >= _PAUSED_S and late_s - level.by_s <= _SAME_S:
            self.paused_s = level.by_s
        self.catching_up |= late_s < self._max_s - _SAME_S


class Staleness:
    """A detector of old frames that have no timestamps.

    Those that come all at once after a stall have been waiting, and nothing says since when.
    """

    def __init__(self) -> None:
        self.stale = False  # the last frame
        self._stalls = 0  # since the last frame that was fresh
        self._silent_s = 0.0  # silences that follow each other closely add up
        self._unsettled_s = self._caught_up_s = -math.inf

    def observe(self, arrival: Arrival, since_s: float, usual_s: float, tick_s: float) -> None:
        """It came `since_s` after the frame before. `usual_s` is 0 until the source's pace is known."""
        now_s = arrival.monotonic_s
        if _is_silence(since_s, usual_s or tick_s):
            if now_s - since_s - self._unsettled_s > min(tick_s, JITTER_S):
                self._silent_s = 0.0
            self._silent_s, self._unsettled_s = self._silent_s + since_s, now_s
            self._stalls += self._silent_s > JITTER_S
            self.stale = 0 < self._stalls <= _STALLS
            # Catching up takes less time than the silence did. After that, the source has become faster.
            self._caught_up_s = now_s + self._silent_s
        elif (not arrival.prompt or since_s < (usual_s / 2 or TOGETHER_S)) and now_s < self._caught_up_s:
            self._unsettled_s = now_s
        else:
            self.stale, self._stalls, self._caught_up_s = False, 0, -math.inf
