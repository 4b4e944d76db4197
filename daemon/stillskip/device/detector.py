"""Decides which cells of a step to recompute. Pure numpy over the few numbers per cell that the device sends.

Every comparison is with the pixels last *encoded*, so slow change adds up until it counts. A cell is chosen when

1. its own pixels changed by more than its learned noise, exposure aside;
2. exposure has moved far, or for long;
3. the rest of the scene is no longer the one that it attended to, which is what would leave ghosts; or
4. it has reached the age limit.

Amounts are in levels of 0 to 255.
"""

import math
from dataclasses import dataclass

import numpy as np

# A cell's threshold follows its noise, between these. The floor is under the faintest object we promise to see.
THRESHOLD_FLOOR, THRESHOLD_CEILING = 8.0, 24.0
NOISE_STEPS = 32
BRIGHTNESS = 4.0  # of a whole cell, against what exposure explains
EXPOSURE_AT_ONCE, EXPOSURE_GRACE_S = 0.12, 2.0  # a log gain; how long a smaller one is let pass
SCENE_SIDE = 8  # a scene is remembered as this many block means a side, whatever the model's grid
# Drift is the RMS difference between the scene and the one that a cell attended to, over the scene's
# contrast: a tower makes more of a small thing in a plain scene than in a rich one.
DRIFT_LIMIT = 0.25
# Once movement stops, one block this far from the remembered scene is enough: in levels, or in contrasts.
GHOST_LEVELS, GHOST_CONTRASTS = 12.0, 0.5
SETTLED_SHARE = 0.05
# A codec's smear and the exposure go on clearing after movement stops. So a cell that was encoded
# during movement, or less than this long after it, is held to a tighter drift once it is this old.
AFTERMATH_S, AFTERMATH_DRIFT = 1.5, 0.04
# From this share the whole step is recomputed: little dearer, and exact.
WHOLE_SHARE = 0.8
_DARK, _FLAT = 16.0, 8.0


@dataclass(frozen=True)
class Choice:
    cells: np.ndarray  # bool: recompute these
    news: np.ndarray  # bool: those among them whose rows should say something new


@dataclass(frozen=True)
class _Moment:
    """What `choose` saw, for `commit`."""

    means: np.ndarray  # [channels, cells]
    scene: np.ndarray  # [channels, blocks]
    contrast: float
    exposure: float
    seconds: float
    settled: bool


def _ranked(values: np.ndarray, rank: int) -> np.ndarray:
    """Along the last axis. Sorting a few dozen values is quicker than `np.partition` or `np.median`."""
    return np.sort(values)[..., rank]


class Detector:
    """This runs on the host for every step of every camera, so it avoids numpy's slow paths: means are held
    channels first, and sums stand for means."""

    def __init__(self, rows: int, columns: int, channels: int) -> None:
        cells = rows * columns
        row, column = np.divmod(np.arange(cells), columns)
        block = row * SCENE_SIDE // rows * SCENE_SIDE + column * SCENE_SIDE // columns
        members = (block[:, None] == np.unique(block)).astype(np.float32)
        self._pooling = members / members.sum(0)
        self._motion = np.zeros((cells, NOISE_STEPS), np.float32)
        self._steps = 0
        self._moved_at = -math.inf
        # Each cell as it was last encoded.
        self._means = np.zeros((channels, cells), np.float32)
        self._exposures = np.zeros(cells)  # a log gain
        self._encoded_at = np.full(cells, -np.inf)
        self._encoded_moving = np.zeros(cells, bool)
        self._exposure_off_since = np.full(cells, np.inf)
        # The scenes that cells attended to, without their exposure.
        self._scenes = np.zeros((0, channels, members.shape[1]), np.float32)
        self._contrasts = np.zeros(0)
        self._scene_of = np.zeros(cells, np.int64)
        self._now: _Moment | None = None

    def _thresholds(self, motion: np.ndarray) -> np.ndarray:
        self._motion[:, self._steps % NOISE_STEPS] = motion
        self._steps += 1
        # What even the calm cells show right now is noise too: a keyframe's pulse, or gain turned up.
        shared = min(float(_ranked(motion, len(motion) // 4)), THRESHOLD_FLOOR)
        noise = np.maximum(_ranked(self._motion, NOISE_STEPS * 5 // 8), shared)
        return np.minimum(np.maximum(1.5 * noise + 2, THRESHOLD_FLOOR), THRESHOLD_CEILING)

    def _exposure(self, means: np.ndarray) -> float:
        """The median of what each cell says."""
        now, then = means.sum(0), self._means.sum(0)
        lit = np.minimum(now, then) > _DARK * len(means)
        if not lit.any():
            return float(self._exposures.mean())
        votes = np.sort(self._exposures[lit] + np.log(now[lit] / then[lit]))
        return float(votes[len(votes) // 2] + votes[(len(votes) - 1) // 2]) / 2

    def _moment(self, means: np.ndarray, exposure: float, seconds: float, settled: bool) -> _Moment:
        scene = means @ self._pooling
        centred = scene - scene.sum(1, keepdims=True) / scene.shape[1]
        contrast = float(np.sqrt((centred * centred).sum(1) / scene.shape[1]).sum()) / len(scene)
        return _Moment(means, scene, contrast, exposure, seconds, settled)

    def _haunted(self, now: _Moment) -> np.ndarray:
        gain = math.exp(now.exposure)
        difference = np.abs(self._scenes * gain - now.scene).max(1)
        contrast = np.maximum(np.minimum(self._contrasts * gain, now.contrast), _FLAT)
        drift = (np.sqrt((difference * difference).sum(1) / difference.shape[1]) / contrast)[self._scene_of]
        if not now.settled:
            return drift > DRIFT_LIMIT
        ghost = (difference.max(1) > np.minimum(GHOST_LEVELS, GHOST_CONTRASTS * contrast))[self._scene_of]
        aftermath = self._encoded_moving & (now.seconds - self._encoded_at >= AFTERMATH_S - 0.05)
        return ghost | (drift > np.where(aftermath, AFTERMATH_DRIFT, DRIFT_LIMIT))

    def choose(self, scores: np.ndarray, seconds: float, max_age_s: float) -> Choice:
        """`scores` comes from `change_scores`. Call `commit` once the chosen cells are encoded."""
        means, count = scores[:, 2:].T.copy(), len(scores)
        if not len(self._scenes):
            self._now = self._moment(means, 0.0, seconds, settled=False)
            return Choice(np.ones(count, bool), np.ones(count, bool))
        exposure = self._exposure(means)
        gain = exposure - self._exposures
        unexplained = np.abs(means - self._means * np.exp(gain)).max(0)
        changed = (scores[:, 0] > self._thresholds(scores[:, 1])) | (unexplained > BRIGHTNESS)

        off = np.abs(means - self._means).max(0) > BRIGHTNESS
        self._exposure_off_since = np.where(off, np.minimum(self._exposure_off_since, seconds), np.inf)
        lasting = seconds - self._exposure_off_since >= EXPOSURE_GRACE_S
        changed |= off & (lasting | (np.abs(gain) > EXPOSURE_AT_ONCE))

        self._now = self._moment(means, exposure, seconds, bool(np.count_nonzero(changed) <= SETTLED_SHARE * count))
        if not self._now.settled:
            self._moved_at = seconds
        news = changed | self._haunted(self._now)
        cells = news | (seconds - self._encoded_at >= max_age_s)
        return Choice(np.ones(count, bool) if np.count_nonzero(cells) >= WHOLE_SHARE * count else cells, news)

    def commit(self, cells: np.ndarray) -> None:
        now = self._now
        assert now is not None
        self._means = np.where(cells, now.means, self._means)
        self._exposures[cells], self._encoded_at[cells] = now.exposure, now.seconds
        self._encoded_moving[cells] = not now.settled or now.seconds - self._moved_at < AFTERMATH_S - 0.05
        self._exposure_off_since[cells] = np.inf
        self._scene_of[cells] = len(self._scenes)
        used, gain = np.bincount(self._scene_of) > 0, math.exp(now.exposure)
        self._scene_of = (used.cumsum() - 1)[self._scene_of]
        self._scenes = np.concatenate([self._scenes, now.scene[None] / gain])[used]
        self._contrasts = np.concatenate([self._contrasts, [now.contrast / gain]])[used]
