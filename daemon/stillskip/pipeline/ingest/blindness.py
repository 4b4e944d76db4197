"""Tells when a camera sends pictures that show nothing of its scene: they are black, covered or frozen."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from stillskip.pipeline.ingest.picture import Picture, Scaler, plane_array
from stillskip.pipeline.messages import CellChange
from stillskip.regions import Region, outside

_SIDE = 32  # of the sample in which brightness is measured
_BLACK = 20  # no sample is brighter, but for a few, such as a clock's digits
_FLAT, _DETAILED = 10, 40  # the range of brightness, without its extremes
_USUAL_S = 600.0  # a scene that has been flat by nature is not taken for covered until it has had detail this long
_LIVELY_STEPS, _PAUSE_S = 6, 2.0  # so many unlike the last, with no longer pause: a sensor's noise, or movement
_FROZEN_S, _LONGEST_STILL_S = 20.0, 300.0


class Blindness:
    """One camera's detector. A scene may be plain or still by nature, so it goes by how this one usually is."""

    def __init__(self) -> None:
        self._scaler = Scaler("fast_bilinear")
        self._level: str | None = None
        self._detailed = False  # when it was last neither black nor covered
        self._flat_at_s = -math.inf
        self._fingerprint, self._changed_at_s, self._lively_steps = 0, 0.0, 0
        self._was_still, self._longest_still_s = False, 0.0
        self._examined: Picture | None = None
        self._frozen = False

    def _measure(self, picture: Picture, privacy: Sequence[Region], now_s: float) -> str | None:
        pixels = self._scaler.rgb(picture.frame, (_SIDE, _SIDE), picture.orientation)
        if not len(brightness := np.sort(pixels[outside(privacy, _SIDE, _SIDE, margin=1)].mean(1))):
            return None
        extremes = len(brightness) // 50
        darkest, brightest = brightness[extremes], brightness[-1 - extremes]
        if brightest < _BLACK:
            return "black"
        if brightest - darkest >= _FLAT:
            self._detailed = brightest - darkest >= _DETAILED
            return None
        if self._detailed and now_s - self._flat_at_s > _USUAL_S:
            return "covered"
        self._detailed, self._flat_at_s = False, now_s
        return None

    def _is_frozen(self, picture: Picture, moved: bool, now_s: float) -> bool:
        """An encoder may repeat a quiet picture exactly, up to its next keyframe. So the limit grows with that."""
        plane = plane_array(picture.frame.planes[0])
        fingerprint = zlib.crc32(plane[:: max(1, len(plane) // 48), :: max(1, plane.shape[1] // 48)].tobytes())
        still_s = now_s - self._changed_at_s
        if moved or fingerprint != self._fingerprint:
            if self._was_still and still_s > _PAUSE_S:
                self._longest_still_s, self._lively_steps = max(self._longest_still_s, still_s), 0
            self._fingerprint, self._changed_at_s, self._was_still = fingerprint, now_s, False
            self._lively_steps += 1
            return False
        self._was_still = True
        limit_s = min(max(_FROZEN_S, 3 * self._longest_still_s), _LONGEST_STILL_S)
        return self._lively_steps >= _LIVELY_STEPS and still_s > limit_s

    def examine(
        self, picture: Picture, change: CellChange | None, privacy: Sequence[Region], seen: bool, now_s: float
    ) -> str | None:
        """Takes the next step. One that was not `seen` has a keyframe in its place, which stands until the next."""
        if change:
            self._level = self._measure(picture, privacy, now_s)
        if seen or picture is not self._examined:
            moved = change is not None and not change.fresh and bool(change.changed.any())
            self._examined, self._frozen = picture, self._is_frozen(picture, moved, now_s)
        return self._level or ("frozen" if self._frozen else None)
