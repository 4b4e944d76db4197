"""Which patches of a moving scene to recompute, besides those whose own pixels changed.

A patch attends to the whole picture, so its output goes stale as the rest moves. But a few patches make up most of
their cell's row, and those go stale the most: the error grows with a patch's share of its cell's outputs, and with the
square root of the scene's drift since it was computed. So the heavy ones are refreshed often, and the light seldom.
"""

import numpy as np

from stillskip.pipeline.messages import CellChange

# A patch is due when its drift times its weight passes this. The weight is the square of its share, of which an even
# one is 1, and a least amount, since even the lightest patch is a key to the others.
DRIFT_ALLOWED, LEAST_WEIGHT = 0.65, 0.5
HURRIED_FACTOR = 3  # when the device is short, a step that comes soon is worth more than one that is close
PATIENT_FACTOR = 4  # moving background wanders further by itself than a smaller drift would take it
WHOLE_SHARE = 0.8  # from which the whole step is recomputed: little dearer, and exact


class PatchLedger:
    """How heavy and how stale each of one camera's patches is. All arrays are `[cells, patches in a cell]`."""

    def __init__(self, cells: int, per_cell: int) -> None:
        self._squares = np.ones((cells, per_cell), np.float32)  # of the lengths of their outputs
        self._drift = np.zeros((cells, per_cell), np.float32)
        self.unweighed = 0  # steps whose outputs the device has yet to report

    def choose(self, change: CellChange, hurried: bool) -> np.ndarray:
        chosen = change.patches_of(self._drift.shape[1])
        if change.drift:
            shares = self._squares / (self._squares.mean(1, keepdims=True) + 1e-12)
            allowed = DRIFT_ALLOWED * (HURRIED_FACTOR if hurried else 1)
            patience = 1 if change.patient is None else np.where(change.patient.reshape(-1, 1), PATIENT_FACTOR, 1)
            chosen = chosen | ((shares * shares + LEAST_WEIGHT) * (self._drift + change.drift) > allowed * patience)
        return np.ones_like(chosen) if np.count_nonzero(chosen) >= WHOLE_SHARE * chosen.size else chosen

    def note_step(self, numbers: np.ndarray, drift: float) -> None:
        """The patches with these flat numbers are being recomputed."""
        self._drift += drift
        self._drift.flat[numbers] = 0
        self.unweighed += 1

    def note_outputs(self, numbers: np.ndarray, lengths: np.ndarray) -> None:
        self._squares.flat[numbers] = lengths * lengths
        self.unweighed -= 1
