"""What each spot of a camera's picture usually looks like, its usual movement included. Amounts are in levels.

A spot has a *centre*, which follows the pictures by bounded steps, and a *tolerance* on either side of it. That comes
from the spot's movement in the last updates: how far it was both from its centre and from itself a second before. So a
thing that stays, or a slow change, widens nothing.

Wind and shake only rearrange what is nearby, while a car or a flame brings colours of its own. So movement that comes
and goes may stretch a tolerance over the *range* of the centres nearby, and hardly further. Only steady movement, as of
water or a clock, reaches well beyond it.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from stillskip.pipeline.ingest.motion import stabilization, thumbnails
from stillskip.pipeline.ingest.motion.thumbnails import BLOCKS, SIDE, Shift, block_means, relit

UPDATES, HISTORY = 6, 20  # before it can tell anything; and those whose movement is kept
FLOOR = 4.5  # the least tolerance
# Each kind of movement: its quantile among the updates, the tolerance per level of it, and how far that may reach
# beyond the range.
STEADY, STEADY_FACTOR, STEADY_BEYOND = 0.25, 17.0, np.array([44, 28, 28], np.float32)[:, None, None]
GUSTY, GUSTY_FACTOR, GUSTY_BEYOND = 0.75, 9.5, 17.0
RANGE_SHARE = 0.2  # that is always tolerated, so that the first gust is not news
SHAKEN_RANGE_SHARE = 0.1  # more, in a picture that had to be steadied: it is smeared and turned too
REDDEST = 7.0  # beyond that share, the most by which a spot that is not green may redden: that is how flames flicker
FOREIGN = 8.0  # beyond the range, a value is no rearrangement
_RATE = 0.08  # at which a centre follows, per update
_STAYS = 6  # updates after which a thing that does not move is part of the scene
_SURVEY_EVERY, _GUST_DECAY = 4, 0.98  # updates; and per survey, so that a gust is remembered for about a minute
_LOCAL_LIGHT = 1.25  # the most by which a cloud's shadow differs from the light of the whole picture
_MOVED_BLOCKS, _BLACK = 0.4, 2.0
_BESIDE = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(BLOCKS), 2, "reflect"), 5)
_NEIGHBOURS = (_BESIDE[:, None, :, None] * BLOCKS + _BESIDE[None, :, None, :]).reshape(BLOCKS, BLOCKS, -1)


@dataclass(frozen=True)
class AlignedThumbnail:
    """A thumbnail, made fit to compare with the centres."""

    picture: np.ndarray  # blurred, steadied, and in their light
    shift: Shift
    light: np.ndarray  # per spot: the gain that was taken out
    whole_light: float


class BackgroundModel:
    """A centre and a tolerance for each spot of the thumbnail."""

    def __init__(self, first: np.ndarray, watched: np.ndarray) -> None:
        """`watched` is bool per spot. The others serve only to steady the picture."""
        self.updates = 0
        self._unwatched = None if watched.all() else ~watched
        self._watched_blocks = block_means(watched.astype(np.float32)).ravel() > 0.5
        self.centre = thumbnails.blurred(first)
        self._movements = np.zeros((3, SIDE // 2, SIDE // 2, HISTORY), np.float32)
        self._gusts = np.zeros((3, SIDE // 2, SIDE // 2), np.float32)
        self._recent = deque([self.centre.copy()], maxlen=2)
        self._stayed = np.zeros((SIDE, SIDE), np.int8)
        self._survey()

    def _survey(self) -> None:
        """What changes slowly, and costs the most."""
        self._spectrum, self._zoom_pattern = (
            stabilization.spectrum(self.centre[0]),
            stabilization.zoom_pattern(self.centre[0]),
        )
        self._centre_blocks = block_means(self.centre[0]).ravel() + thumbnails.DARK
        self._light_shows = self._watched_blocks & (self._centre_blocks > thumbnails.DARK + _BLACK)
        highest, lowest = thumbnails.nearby_max(self.centre), -thumbnails.nearby_max(-self.centre)
        self._range, self._bounds = highest - lowest, (lowest - FOREIGN, highest + FOREIGN)

        known = min(max(self.updates, 1), HISTORY)
        ranked = np.sort(self._movements[..., :known])
        remembered = self._gusts * (_GUST_DECAY if self.updates > HISTORY else 0)
        self._gusts = np.maximum(GUSTY_FACTOR * ranked[..., int(GUSTY * known)], remembered)
        steady = thumbnails.doubled(STEADY_FACTOR * ranked[..., int(STEADY * known)])
        gusty = np.maximum(thumbnails.doubled(self._gusts), RANGE_SHARE * self._range)
        reddest = REDDEST + RANGE_SHARE * self._range[1] + np.maximum(-self.centre[1], 0)

        def tolerance(room: np.ndarray) -> np.ndarray:
            reach = np.maximum(np.minimum(steady, room + STEADY_BEYOND), np.minimum(gusty, room + GUSTY_BEYOND))
            reach[1] = np.minimum(reach[1], reddest)
            return np.sqrt(reach * reach + FLOOR**2)

        self._above, self._below = tolerance(highest - self.centre), -tolerance(self.centre - lowest)

    def _light(self, brightness: np.ndarray) -> tuple[float, np.ndarray]:
        """On the whole and per spot. They are medians of blocks, so that a thing is not taken for light."""
        gains = (block_means(brightness).ravel() + thumbnails.DARK) / self._centre_blocks
        votes = np.sort(gains[self._light_shows])
        whole = float(votes[len(votes) // 2]) if len(votes) else 1.0
        local = np.sort(np.where(self._light_shows, gains, whole)[_NEIGHBOURS])[..., _NEIGHBOURS.shape[-1] // 2]
        return whole, thumbnails.enlarged(np.minimum(np.maximum(local, whole / _LOCAL_LIGHT), whole * _LOCAL_LIGHT))

    def look(self, thumbnail: np.ndarray) -> AlignedThumbnail:
        picture, shift = stabilization.steadied(thumbnail, self.centre[0], self._spectrum)
        whole_light, light = self._light(picture[0])
        picture = relit(picture, 1 / light)
        for strip in stabilization.out_of_view(shift):
            picture[strip] = self.centre[strip]
        if self._unwatched is not None:
            np.copyto(picture, self.centre, where=stabilization.displaced(self._unwatched, shift))
        return AlignedThumbnail(picture, shift, light, whole_light)

    def excess(self, look: AlignedThumbnail, expected: np.ndarray) -> np.ndarray:
        """Per spot, the distance from `expected` in tolerances."""
        off, above, below = look.picture - expected, self._above, self._below
        if any(look.shift):
            slack = SHAKEN_RANGE_SHARE * min(1, math.hypot(*look.shift)) * self._range
            above, below = above + slack, below - slack
        return np.maximum(off / above, off / below).max(0)

    def zoom(self, look: AlignedThumbnail, swept: np.ndarray) -> float:
        """By the spots that are not `swept`. What things contribute is bounded."""
        off = np.minimum(np.maximum(look.picture[0] - self.centre[0], -self._range[0] / 4), self._range[0] / 4)
        return float(np.vdot(off * ~swept, self._zoom_pattern))

    def foreign(self, look: AlignedThumbnail) -> np.ndarray:
        return ((look.picture < self._bounds[0]) | (look.picture > self._bounds[1])).any(0)

    def learn(self, look: AlignedThumbnail) -> bool:
        """False if the camera now shows something else, as after a pan, a zoom or a switch to infrared."""
        picture, off = look.picture, look.picture - self.centre
        distance = np.abs(off)
        if self._is_elsewhere(picture, distance):
            return False
        stirred = np.abs(picture - self._recent[0])
        self._movements[..., self.updates % HISTORY] = thumbnails.halved(np.minimum(distance, stirred))
        self.updates += 1
        step = np.minimum(np.maximum(off, self._below), self._above)
        self.centre += max(_RATE, 1 / (self.updates + 1)) * step

        stays = (step != off).any(0) & (stirred < self._above).all(0)
        self._stayed = (self._stayed + 1) * stays
        if (settled := self._stayed >= _STAYS).any():
            np.copyto(self.centre, picture, where=settled)
            self._stayed[settled] = 0
        self._recent.append(picture)
        if self.updates <= UPDATES or self.updates % _SURVEY_EVERY == 0:
            self._survey()
        return True

    def _is_elsewhere(self, picture: np.ndarray, distance: np.ndarray) -> bool:
        """Whether much of the picture is nearer to the last one than to the centres."""
        from_centre, most = block_means(distance.max(0)) - 2, _MOVED_BLOCKS * self._watched_blocks.sum()
        if np.count_nonzero(from_centre > 0) <= most:
            return False
        from_last = block_means(np.abs(picture - self._recent[-1]).max(0))
        return bool(np.count_nonzero(from_centre > 1.5 * from_last) > most)

    def relight(self, gain: float) -> None:
        """Takes this light as the usual one, so that amounts stay true levels through dusk and dawn."""
        self.centre = relit(self.centre, gain)
        self._recent = deque((relit(picture, gain) for picture in self._recent), maxlen=2)
        self._movements, self._gusts = self._movements * gain, self._gusts * gain
        self._survey()
