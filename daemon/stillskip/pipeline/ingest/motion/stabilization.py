"""How far a camera has shaken from where it usually points, and whether it is going somewhere."""

import math
from collections import deque

import numpy as np

from stillskip.pipeline.ingest.motion.thumbnails import SIDE, Shift, block_means, blurred

REACH = 4  # spots, or 6% of the picture. Further is no shake.
_LEAST_SHIFT = 0.1
_BLOCK_ERROR = 0.7  # levels from which a block may be out of place
_LEAST_BLOCKS = 0.25  # that a shift must improve, so that one thing on a plain wall is not taken for the scene
_PATH_STEPS, _PATH_LENGTH, _STRAIGHT = 6, 0.5, 0.8
_ZOOM, _SWAY_DECAY = 0.5, 0.995
# A blurred picture has only low frequencies, and those take less time as two products than as an FFT.
_HIGHEST_FREQUENCY, _WHITENING = 16, 0.6
_DOWN, _ACROSS = np.arange(-_HIGHEST_FREQUENCY, _HIGHEST_FREQUENCY + 1), np.arange(_HIGHEST_FREQUENCY + 1)
_OFFSETS, _TAPER = np.arange(-REACH - 1, REACH + 2), np.hanning(SIDE + 2)[1:-1] ** 0.5


def _waves(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    return (np.exp(2j * np.pi * np.outer(rows, columns) / SIDE) * weights).astype(np.complex64)


_FORWARD = _waves(-_DOWN, np.arange(SIDE), _TAPER), _waves(np.arange(SIDE), -_ACROSS, _TAPER[:, None])
_BACK = _waves(_OFFSETS, _DOWN), _waves(_ACROSS, _OFFSETS, np.where(_ACROSS, 1, 0.5)[:, None])


def spectrum(brightness: np.ndarray) -> np.ndarray:
    """Partly whitened, so that edges count for more than areas."""
    across = (brightness - brightness.sum() / brightness.size) @ _FORWARD[1].view(np.float32)
    whole = _FORWARD[0] @ across.view(np.complex64)
    return whole / (np.abs(whole) ** _WHITENING + 1)


def _vertex(before: float, peak: float, after: float) -> float:
    return (after - before) / (2 * max(2 * peak - before - after, 1e-9))


def _best_match(now: np.ndarray, usual: np.ndarray) -> Shift:
    """The peak of the correlation of two spectra."""
    correlation = (_BACK[0] @ (now * usual.conj()) @ _BACK[1]).real
    row, column = (1 + int(at) for at in np.unravel_index(correlation[1:-1, 1:-1].argmax(), (2 * REACH + 1,) * 2))
    down = _vertex(*correlation[row - 1 : row + 2, column].tolist())
    across = _vertex(*correlation[row, column - 1 : column + 2].tolist())
    return row - REACH - 1 + min(1, max(-1, down)), column - REACH - 1 + min(1, max(-1, across))


def steadied(picture: np.ndarray, usual: np.ndarray, usual_spectrum: np.ndarray) -> tuple[np.ndarray, Shift]:
    """The thumbnail, blurred and laid over `usual`, a blurred brightness plane; and the shift that this took."""
    unshifted = blurred(picture)
    gain = (usual.sum() + 1) / (unshifted[0].sum() + 1)
    errors = block_means(np.abs(unshifted[0] * gain - usual))
    if np.count_nonzero(errors > _BLOCK_ERROR) < _LEAST_BLOCKS * errors.size:
        return unshifted, (0, 0)
    shift = _best_match(spectrum(unshifted[0]), usual_spectrum)
    if math.hypot(*shift) < _LEAST_SHIFT:
        return unshifted, (0, 0)
    shifted = blurred(picture, shift)
    shifted_errors = block_means(np.abs(shifted[0] * gain - usual))
    improved = np.count_nonzero(shifted_errors < 0.9 * errors - 0.1)
    worsened = np.count_nonzero(errors < 0.9 * shifted_errors - 0.1)  # a bough that swings leaves the ground in place
    is_shake = improved >= _LEAST_BLOCKS * errors.size and improved >= worsened
    return (shifted, shift) if is_shake else (unshifted, (0, 0))


def out_of_view(shift: Shift) -> list[tuple[slice, slice, slice]]:
    """The strips of the usual picture that a shifted one does not show."""
    strips = [slice(SIDE - round(each + 0.3), SIDE) if each > 0 else slice(0, round(0.3 - each)) for each in shift]
    return [np.s_[:, strips[0], :], np.s_[:, :, strips[1]]]


def displaced(spots: np.ndarray, shift: Shift) -> np.ndarray:
    """Where these spots of a shifted picture lie in the usual one."""
    down, across = (np.arange(SIDE) + round(each) for each in shift)
    return spots.take(down, 0, mode="clip").take(across, 1, mode="clip") if any(shift) else spots


def zoom_pattern(brightness: np.ndarray) -> np.ndarray:
    """Its product with a small change of the picture, summed, is how far a zoom has moved the edges, in spots."""
    outward = np.linspace(-1, 1, SIDE, dtype=np.float32)
    down, across = np.gradient(brightness)
    pattern = down * outward[:, None] + across * outward
    return pattern / (np.vdot(pattern, pattern) + pattern.size / 4)


class CameraPath:
    """Where the camera has pointed at the latest updates. Shake goes to and fro; a pan or a zoom does not."""

    def __init__(self) -> None:
        self._shifts: deque[Shift] = deque([(0, 0)] * 2, maxlen=_PATH_STEPS + 1)
        self._zooms = deque([0.0] * 2, maxlen=2)
        self._sway = 0.0  # the furthest that it has been before those

    def add(self, shift: Shift, zoom: float) -> None:
        if len(self._shifts) > _PATH_STEPS:
            self._sway = max(self._sway * _SWAY_DECAY, math.hypot(*self._shifts[0]))
        self._shifts.append(shift)
        self._zooms.append(zoom)

    def _leaves(self, steps: int) -> bool:
        shifts = list(self._shifts)[-steps - 1 :]
        if len(shifts) <= steps or math.hypot(*shifts[-1]) < 1.5 * self._sway + _PATH_LENGTH:
            return False
        distance, travelled = math.dist(shifts[0], shifts[-1]), sum(map(math.dist, shifts, shifts[1:]))
        one_jolt = math.dist(shifts[0], shifts[-2]) < distance / 4
        return distance > _STRAIGHT * travelled and not one_jolt

    def _zoomed(self, spots: float) -> bool:
        return min(self._zooms) > spots or max(self._zooms) < -spots

    @property
    def may_be_moving(self) -> bool:
        return any(map(self._leaves, range(2, _PATH_STEPS))) or self._zoomed(_ZOOM / 2)

    @property
    def moved(self) -> bool:
        return self._leaves(_PATH_STEPS) or self._zoomed(_ZOOM)
