"""How much each cell of a step differs from earlier pixels.

A picture is reduced to *samples*, each the mean of what would be 4 x 4 of the tower's pixels. They are read straight
from the decoder's planes, and laid out `[channels, side, side, cells]`. The frames of a two-frame step count as
further channels. Against earlier samples `e`, a cell scores

    max over channels and 2 x 2 windows of  mean |s - e * gain|,   gain = (mean(s) + 1) / (mean(e) + 1)

so that an object of 8 x 8 pixels counts at its full contrast, while a change of the whole cell's brightness scores
nothing. That shows in the cell's means, which the detector weighs against exposure.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.regions import Region, outside

SAMPLE = 4


@dataclass(frozen=True)
class Samples:
    """One step's samples, with each cell's means."""

    values: np.ndarray  # float32 [channels, side, side, cells]
    means: np.ndarray  # float32 [channels, cells]

    @classmethod
    def joined(cls, frames: Sequence["Samples"]) -> "Samples":
        if len(frames) == 1:
            return frames[0]
        return cls(np.concatenate([each.values for each in frames]), np.concatenate([each.means for each in frames]))

    @classmethod
    def of(cls, values: np.ndarray) -> "Samples":
        channels, side, _, cells = values.shape
        return cls(values, values.reshape(channels, side * side, cells).sum(1) / (side * side))

    def scores(self, earlier: "Samples") -> np.ndarray:
        """Per cell, in levels of 0 to 255."""
        gain = (self.means + 1) / (earlier.means + 1)
        difference = earlier.values * gain[:, None, None]
        difference -= self.values
        np.abs(difference, out=difference)
        pairs = difference[:, 1:] + difference[:, :-1]
        windows = pairs[:, :, 1:] + pairs[:, :, :-1]
        return windows.reshape(-1, windows.shape[-1]).max(0) / 4

    def patch_scores(self, earlier: "Samples", across: int) -> tuple[np.ndarray, np.ndarray]:
        """`[cells, patches]`, for cells that are so many patches `across`: the score without any gain, and how far
        the mean has moved.
        """
        channels, side, _, cells = self.values.shape
        difference = (self.values - earlier.values).reshape(channels, across, side // across, across, -1, cells)
        moved = np.abs(difference.mean((2, 4))).max(0)
        np.abs(difference, out=difference)
        pairs = difference[:, :, 1:] + difference[:, :, :-1]
        windows = pairs[:, :, :, :, 1:] + pairs[:, :, :, :, :-1]
        return windows.max((0, 2, 4)).reshape(-1, cells).T / 4, moved.reshape(-1, cells).T

    def updated(self, patches: np.ndarray, newer: "Samples") -> "Samples":
        """`patches` is bool `[cells, patches]`."""
        across, side = math.isqrt(patches.shape[1]), self.values.shape[1]
        chosen = patches.T.reshape(across, across, -1).repeat(side // across, 0).repeat(side // across, 1)
        return Samples.of(np.where(chosen, newer.values, self.values))


class Sampler:
    """The reducer of one camera's pictures to `Samples`."""

    def __init__(self, size: tuple[int, int], cell: int, privacy: Sequence[Region]) -> None:
        """`size` is the tower's. Samples in `privacy` regions are always 0."""
        self._size, self._side = (size[0] // SAMPLE, size[1] // SAMPLE), cell // SAMPLE
        self._shown = self.outside(privacy) if privacy else None
        self._scaler = Scaler("area")
        self._known: WeakKeyDictionary[Picture, Samples] = WeakKeyDictionary()

    def _by_cell(self, small: np.ndarray) -> np.ndarray:
        side = self._side
        by_cell = small.reshape(len(small) // side, side, -1, side, small.shape[2]).transpose(4, 1, 3, 0, 2)
        return np.ascontiguousarray(by_cell).astype(np.float32).reshape(small.shape[2], side, side, -1)

    def outside(self, regions: Sequence[Region]) -> np.ndarray:
        """`[1, side, side, cells]`: 0 for the samples in them, and 1 for the others."""
        return self._by_cell(outside(regions, *self._size, margin=1)[..., None])

    def __call__(self, picture: Picture) -> Samples:
        if picture not in self._known:
            values = self._by_cell(self._scaler.rgb(picture.frame, self._size, picture.orientation))
            self._known[picture] = Samples.of(values if self._shown is None else values * self._shown)
        return self._known[picture]
