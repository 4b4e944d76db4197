"""Tells the detector which cells hold nothing new, and which have a movement of their own.

A step is compared with what is *expected*: the centres, or whatever stood in their place, as they were when the cell
last held something new. So a thing that comes, goes or grows is new even once the usual has taken it in, however slowly
that happens.

A step in which near branches account for all that is new holds nothing new. In any other, and in the one after it, the
branches count as much as anything, so that no part of a thing is lost among them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillskip.pipeline.ingest.motion.background_model import UPDATES, AlignedThumbnail, BackgroundModel
from stillskip.pipeline.ingest.motion.canopy import FLICKER, Canopy
from stillskip.pipeline.ingest.motion.stabilization import CameraPath
from stillskip.pipeline.ingest.motion.thumbnails import SIDE, CellMap, blurred, relit

UPDATE_EVERY_S = 0.45
STIR = 5.0  # levels between two updates, in a spot before it is blurred
LIGHT_CHANGE, _LIGHT_SHARE = 1.13, 0.15  # from this gain on this share of the picture, all of it is new
# Stirs and visits are counted per cell, and the counts decay with each update.
_DECAY = 0.98
_DYNAMIC_FROM, _CALM_UNDER = 1.5, 0.25  # stirs
_EVENT_S = 2.0  # after something new nearby, a stir is taken for more of the same
# Traffic is frequent enough to widen tolerances. So from this many visits, a cell is not vouched for while it has one.
_BUSY_FROM, _VISIT_S = 8.0, 0.55
_SHAKEN = 0.15  # spots of shift, from which every cell counts as dynamic
_LOUDEST = 3.0  # tolerances that one spot may contribute to its neighbours
_STANDS_OUT = 0.6  # tolerances from which a spot is expected as it is, and not as its centre
_MARGIN = 0.5  # spots around what is new, for its fainter edge


@dataclass(frozen=True)
class Verdict:
    """What the background says of a step. Both masks are bool, per cell."""

    expected: np.ndarray  # it holds nothing new, as far as a thumbnail shows
    dynamic: np.ndarray  # it often stirs without holding anything new, or the camera shakes


class BackgroundFilter:
    """The judge of which cells show only background. It is for one view: when the camera moves, begin another."""

    def __init__(self, cells: CellMap, watched: np.ndarray, first: np.ndarray, seconds: float) -> None:
        self._cells, self._none = cells, np.zeros(cells.count, bool)
        self._model, self._path, self._learned_at = BackgroundModel(first, watched), CameraPath(), seconds
        self._expected, self._expected_light = self._model.centre.copy(), np.ones((SIDE, SIDE), np.float32)
        self._brightness = first[:1]  # at the last update
        self._stirs, self._dynamic = np.zeros(cells.count), self._none
        self._new_at = np.full(cells.count, -np.inf)
        self._visits, self._visited_at = np.zeros(cells.count), np.full(cells.count, -np.inf)
        self._canopy, self._unexplained_at = Canopy(), -math.inf

    @property
    def _learned(self) -> bool:
        return self._model.updates >= UPDATES

    @property
    def dynamic(self) -> np.ndarray:
        return self._dynamic if self._learned else self._none

    def _new_spots(self, look: AlignedThumbnail) -> np.ndarray:
        light = look.light / self._expected_light
        other_light = np.count_nonzero((light > LIGHT_CHANGE) | (light < 1 / LIGHT_CHANGE)) > _LIGHT_SHARE * light.size
        if other_light or not self._learned:
            return np.ones(light.shape, bool)
        return blurred(np.minimum(self._model.excess(look, self._expected), _LOUDEST)) > 1

    def peek(self, thumbnail: np.ndarray) -> Verdict:
        """Nothing is learned from it."""
        look = self._model.look(thumbnail)
        spots = self._new_spots(look)
        spots &= not self._canopy.explains(spots, look.picture, self._model.centre)
        return Verdict(~self._cells.touched(spots, look.shift, _MARGIN), self.dynamic)

    def judge(self, thumbnails: Sequence[np.ndarray], seconds: float) -> Verdict | None:
        """Takes the frames of the next step. None if the camera no longer shows this view."""
        new, visited, dynamic = self._none, self._none, self.dynamic
        for thumbnail in thumbnails:
            look = self._model.look(thumbnail)
            if not (spots := self._new_spots(look)).any():
                continue
            cells = self._cells.touched(spots, look.shift, _MARGIN)
            if not self._canopy.explains(spots, look.picture, self._model.centre):
                self._unexplained_at = seconds
            if abs(seconds - self._unexplained_at) > _VISIT_S:
                dynamic = dynamic | cells
                continue
            new = new | cells
            self._expect(look, spots | self._cells.spots(cells, look.shift))
            if not spots.all():
                self._new_at[self._cells.around(cells)] = seconds
                visited = visited | self._cells.around(self._cells.touched(spots & self._model.foreign(look)))
        self._visited_at[visited] = seconds
        traffic = (self._visits > _BUSY_FROM) & (np.abs(seconds - self._visited_at) <= _VISIT_S)
        due = abs(seconds - self._learned_at) >= UPDATE_EVERY_S
        if due and not self._learn(thumbnail, look, visited, seconds):
            return None
        if self._path.may_be_moving:
            return Verdict(self._none, self._none)
        return Verdict(~new & ~traffic, dynamic | (self._learned and math.hypot(*look.shift) > _SHAKEN))

    def _expect(self, look: AlignedThumbnail, spots: np.ndarray) -> None:
        centre = self._model.centre
        stands_out = self._model.excess(look, centre) > _STANDS_OUT
        self._expected += spots * (centre + stands_out * (look.picture - centre) - self._expected)
        np.copyto(self._expected_light, look.light, where=spots)

    def _learn(self, thumbnail: np.ndarray, look: AlignedThumbnail, visited: np.ndarray, seconds: float) -> bool:
        self._path.add(look.shift, self._model.zoom(look, self._canopy.spots))
        if self._path.moved or not self._model.learn(look):
            return False
        brightness = relit(thumbnail[:1], 1 / look.light)
        stirs = np.abs(brightness - self._brightness)[0]
        self._canopy.learn(stirs > FLICKER, look.picture, self._model.centre)
        stirred = self._cells.touched(stirs > STIR)
        eventful = np.abs(seconds - self._new_at) <= _EVENT_S
        self._stirs, self._visits = self._stirs * _DECAY + (stirred & ~eventful), self._visits * _DECAY + visited
        self._dynamic = self._stirs > np.where(self._dynamic, _CALM_UNDER, _DYNAMIC_FROM)
        self._brightness, self._learned_at = brightness, seconds
        if not 1 / LIGHT_CHANGE < (gain := look.whole_light) < LIGHT_CHANGE:
            self._model.relight(gain)
            self._expected, self._expected_light = relit(self._expected, gain), self._expected_light / gain
            self._brightness = relit(brightness, gain)
        return True
