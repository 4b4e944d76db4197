"""Near branches against the sky, which swing too far for a spot's tolerance. Amounts are in levels.

Any spot that they sweep may be sky or leaf at any time, so nothing can be told from one spot. But they keep to their
part of the picture and to their colours, and they darken it by the same amount wherever they are.
"""

import math

import numpy as np

from stillskip.pipeline.ingest.motion.thumbnails import SIDE, nearby_max

CANOPY_ROWS = 40  # of the thumbnail, from the top. Below them, what keeps moving is more often traffic or people
FLICKER = 25.0  # between two updates, as when a leaf comes before the sky
SWEEP_RATE = 0.1  # at which the share of updates with a flicker follows them
SWEPT_FROM, TOUCHED_FROM = 0.25, 0.05  # of that share
# A near tree sweeps much of the picture, and of its top rows. Crowds and traffic do not.
LEAST_SWEPT, TOP_ROWS, LEAST_SWEPT_AT_TOP = 0.08, 8, 0.15
WIDENINGS = 3  # by three spots each, as far as the rarer gusts reach
SKY, SKY_SHARE = 150.0, 0.75  # the canopy has a centre that is so bright, and so nearly the picture's brightest
OPEN_SKY = 0.7  # of that brightness. Within reach, a spot is such, or is touched. The ground under the tree is neither
BRIGHTER, GREENER, OTHER_COLOUR = 30.0, 25.0, 12.0  # than any of its centres, a spot may be
SHADE_FLOOR, SHADE_FACTOR, SHADE_RATE = 1.0, 3.0, 0.05  # its mean may be off by this, and so many times the usual


class Canopy:
    """The part of one view that branches sweep, if it has one."""

    def __init__(self) -> None:
        self.spots = np.zeros((SIDE, SIDE), bool)
        self._sweeps = np.zeros((SIDE, SIDE), np.float32)
        self._lowest = self._highest = np.zeros((3, 1, 1), np.float32)
        self._shade_squared = 0.0

    def _shade(self, picture: np.ndarray, centre: np.ndarray) -> float:
        return float((picture[0] - centre[0])[self.spots].sum(dtype=np.float64) / np.count_nonzero(self.spots))

    def explains(self, new: np.ndarray, picture: np.ndarray, centre: np.ndarray) -> bool:
        """Whether branches alone account for all the `new` spots."""
        if not self.spots.any():
            return False
        foreign = ((picture < self._lowest) | (picture > self._highest)).any(0)
        if (new & (foreign | ~self.spots)).any():
            return False
        return abs(self._shade(picture, centre)) <= SHADE_FLOOR + SHADE_FACTOR * math.sqrt(self._shade_squared)

    def learn(self, flickered: np.ndarray, picture: np.ndarray, centre: np.ndarray) -> None:
        self._sweeps += np.float32(SWEEP_RATE) * (flickered - self._sweeps)
        self._sweeps[CANOPY_ROWS:] = 0
        swept, had_spots, self.spots = self._sweeps > SWEPT_FROM, self.spots.any(), np.zeros_like(self.spots)
        if swept.mean() < LEAST_SWEPT or swept[:TOP_ROWS].mean() < LEAST_SWEPT_AT_TOP:
            return
        reach = swept[None].astype(np.float32)
        for _ in range(WIDENINGS):
            reach = nearby_max(reach)
        reach[0, CANOPY_ROWS:] = 0
        within = reach[0] > 0
        highest, lowest = centre[:, within].max(1), centre[:, within].min(1)
        if highest[0] < max(SKY, SKY_SHARE * centre[0].max()):
            return
        self.spots = within & ((centre[0] > np.float32(OPEN_SKY) * highest[0]) | (self._sweeps > TOUCHED_FROM))
        self._highest = (np.maximum(highest, 0) + np.array([BRIGHTER, OTHER_COLOUR, OTHER_COLOUR], np.float32))[
            :, None, None
        ]
        self._lowest = (np.minimum(lowest, 0) - np.float32(GREENER))[:, None, None]
        rate = SHADE_RATE if had_spots else 1
        self._shade_squared += rate * (self._shade(picture, centre) ** 2 - self._shade_squared)
