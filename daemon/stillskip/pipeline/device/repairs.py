"""Which of the rows that pruning dropped go out as repairs, so that every step stays within `max_error` of the truth.

A cell *shows* its latest row that was kept or repaired. All rows here are places in the pool, `[step, cell]`.
"""

import numpy as np

from stillskip.pipeline.device.ops import Asking
from stillskip.pipeline.device.pruning import compare
from stillskip.records import ANY_ERROR
from stillskip.records.repairs import INT8_ANGLE

# `max_error` has to lie above sensor noise, or quiet cameras would send repairs. Errors of that size in many cells
# change answers, though. So a clip in which something happened is held to this share of it.
ACTIVE_SHARE = 0.1
_ROUNDING = 1e-6  # of a distance that was measured in float32


def _angle(distance: np.ndarray | float) -> np.ndarray:
    return np.arccos(1 - np.clip(distance, 0, 2, dtype=np.float64))


def shown(places: np.ndarray, index: np.ndarray) -> np.ndarray:
    """What each cell shows at each step, if only the rows at the flat `index` are sent."""
    sent = np.zeros(places.size, np.int64)
    sent[index] = index
    return places.ravel()[np.maximum.accumulate(sent.reshape(places.shape))]


def is_true(places: np.ndarray, showing: np.ndarray, max_error: float, in_int8: bool = False) -> Asking[bool]:
    """Whether `showing` may stand for `places`. `in_int8` says that consumers have some of its rows in 8 bits only."""
    pairs = np.stack(np.broadcast_arrays(places, showing)).reshape(2, -1)
    true, stand_in = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)
    if max_error >= ANY_ERROR or not len(true):
        return True
    distances = yield from compare(true, stand_in)
    return bool(_angle(distances.max() + _ROUNDING) + INT8_ANGLE * in_int8 <= _angle(max_error))


def repair_mask(kept: np.ndarray, turned: np.ndarray, most: float) -> np.ndarray:
    """`turned[step - 1]` is the angle from each row to the one before it, and `most` the angle that is allowed.

    Angles add up to at least the angle between their ends. So the distances that EVS has measured are enough.
    """
    repaired, drift = np.zeros_like(kept), np.zeros(kept.shape[1])
    for step in range(1, len(kept)):
        drift += turned[step - 1]
        repaired[step] = (drift > most) & ~kept[step]
        drift[repaired[step] | kept[step]] = 0
    return repaired


def choose_repairs(
    places: np.ndarray, index: np.ndarray, step_distances: np.ndarray, active: bool, max_error: float
) -> Asking[np.ndarray]:
    """Their flat indices. `index` is what pruning kept, and `active` says that the detector reported a change."""
    if max_error >= ANY_ERROR or (not active and (yield from is_true(places, shown(places, index), max_error))):
        return np.zeros(0, np.int64)
    kept = np.zeros(places.shape, bool)
    kept.flat[index] = True
    turned = np.where(places[1:] != places[:-1], _angle(step_distances + _ROUNDING), 0)
    # From INT8_FROM on, the rest of `max_error` has room for INT8_ANGLE.
    return np.flatnonzero(repair_mask(kept, turned, float(_angle(ACTIVE_SHARE * max_error))))
