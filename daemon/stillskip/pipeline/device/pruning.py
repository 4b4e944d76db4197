"""Which tokens of a clip are kept. The device measures distances between rows, and the choice is made here."""

import numpy as np

from stillskip.models.budget import retained
from stillskip.pipeline.device.ops import Asking, Compare
from stillskip.pipeline.messages import Rules

# The detector tells change from noise better than a cosine can, so a cell that it has not
# reported needs to have moved this much further.
UNREPORTED_FACTOR = 5


class ClipLost(Exception):
    """A clip cannot be published. The argument is the gap's cause."""


def worth_keeping(distances: np.ndarray, reported: np.ndarray, threshold: float) -> np.ndarray:
    """Given each cell's distance from its last kept row. NaN counts as far, so a fault never reads as stillness."""
    return ~(distances <= np.where(reported, threshold, threshold * UNREPORTED_FACTOR))


def ratio_mask(distances: np.ndarray, budget: int) -> np.ndarray:
    """EVS, from each later step's distances to the step before. Ties go to the lower index."""
    cells = distances.shape[1]
    mask = np.zeros(cells + distances.size, bool)
    mask[:cells] = True
    mask[cells + np.argsort(-distances.ravel(), kind="stable")[: budget - cells]] = True
    return mask


def adaptive_mask(distances: np.ndarray, changed: np.ndarray, threshold: float, budget: int) -> np.ndarray:
    """Keeps what differs enough from the last token *kept* for its cell. Past `budget`, the threshold rises.

    `distances[later, earlier, cell]` is between two steps, and `changed[step, cell]` is what the detector reported.
    """
    steps, cells = changed.shape
    every_cell = np.arange(cells)

    def mask(level: float) -> np.ndarray:
        keep, kept_at, reported = np.ones((steps, cells), bool), np.zeros(cells, np.int64), np.zeros(cells, bool)
        for step in range(1, steps):
            reported |= changed[step]
            keep[step] = worth_keeping(distances[step, kept_at, every_cell], reported, level)
            kept_at[keep[step]], reported[keep[step]] = step, False
        return keep.ravel()

    best = mask(threshold)
    if best.sum() <= budget:
        return best
    low, high = threshold, 2.01  # no two rows are further apart than 2
    best = mask(high)
    for _ in range(10):
        middle = (low * high) ** 0.5
        if (trial := mask(middle)).sum() <= budget:
            high, best = middle, trial
        else:
            low = middle
    return best


def compare(first: np.ndarray, second: np.ndarray, *also_finite: np.ndarray) -> Asking[np.ndarray]:
    """The distances between places, or `ClipLost`. A row's distance from itself says whether it is finite."""
    distances = yield Compare(np.concatenate([first, *also_finite]), np.concatenate([second, *also_finite]))
    if not isinstance(distances, np.ndarray):
        raise ClipLost("out_of_memory")
    if not np.isfinite(distances).all():
        raise ClipLost("encoder_error")
    return distances[: len(first)]


def prune(places: np.ndarray, changed: np.ndarray, rules: Rules) -> Asking[tuple[np.ndarray, np.ndarray]]:
    """The flat indices of the tokens to keep, and each later step's distances to the step before.

    `places[step, cell]` is in the pool. Equal ones are not compared.
    """
    steps, cells = places.shape
    budget = retained((steps, 1, cells), rules.ratio)
    renewed = np.concatenate([np.ones((1, cells), bool), places[1:] != places[:-1]])
    if rules.mode == "ratio":
        distances, asked = np.zeros((steps - 1, cells), np.float32), renewed[1:]
        distances[asked] = yield from compare(places[1:][asked], places[:-1][asked], places[0])
        return np.flatnonzero(ratio_mask(distances, budget)), distances
    later, earlier, cell = np.nonzero(renewed[:, None] & renewed & np.tri(steps, k=-1, dtype=bool)[..., None])
    between = np.zeros((steps, steps, cells), np.float32)
    between[later, earlier, cell] = yield from compare(places[later, cell], places[earlier, cell], places[0])
    # A step at which a cell's row was not renewed has the distances of the last step at which it was.
    source = np.maximum.accumulate(np.where(renewed, np.arange(steps)[:, None], 0))
    distances = between[source[:, None], source, np.arange(cells)]
    mask = adaptive_mask(distances, changed, rules.adaptive_threshold, budget)
    return np.flatnonzero(mask), distances[np.arange(1, steps), np.arange(steps - 1)]
