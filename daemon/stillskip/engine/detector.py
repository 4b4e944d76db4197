"""Decides which cells of a step to recompute. Pure numpy over the few numbers per cell that the device sends.

Every comparison is with the pixels last *encoded*, so slow change adds up until it counts. A cell is chosen when

1. its own pixels changed by more than its learned noise, exposure aside;
2. exposure has moved far, or for long;
3. the rest of the scene is no longer the one that it attended to, which is what would leave ghosts; or
4. it has reached the age limit.

Amounts are in levels of 0 to 255.
"""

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
# during movement is held to a tighter drift, once, after this long.
AFTERMATH_S, AFTERMATH_DRIFT = 1.5, 0.04
# From this share the whole step is recomputed: little dearer, and exact.
WHOLE_SHARE = 0.8
_DARK, _FLAT = 16.0, 8.0


@dataclass(frozen=True)
class Choice:
    cells: np.ndarray  # bool: recompute these
    news: np.ndarray  # bool: those among them whose rows should say something new


class Detector:
    def __init__(self, rows: int, columns: int, channels: int) -> None:
        cells = rows * columns
        row, column = np.divmod(np.arange(cells), columns)
        block = row * SCENE_SIDE // rows * SCENE_SIDE + column * SCENE_SIDE // columns
        members = (np.unique(block)[:, None] == block).astype(np.float32)
        self._pooling = members / members.sum(1, keepdims=True)
        self._motion = np.zeros((NOISE_STEPS, cells), np.float32)
        self._steps = 0
        self._means = np.zeros((cells, channels), np.float32)  # as last encoded
        self._exposures = np.zeros(cells)  # log gain at that time
        self._encoded_at = np.full(cells, -np.inf)
        self._exposure_off_since = np.full(cells, np.inf)
        self._scenes = np.zeros((0, len(members), channels), np.float32)  # the scenes that cells attended to
        self._scene_of = np.zeros(cells, np.int64)
        self._encoded_moving = np.zeros(cells, bool)
        self._now = (self._means, 0.0, 0.0, False)

    def _thresholds(self, motion: np.ndarray) -> np.ndarray:
        self._motion[self._steps % NOISE_STEPS] = motion
        self._steps += 1
        own = np.partition(self._motion, NOISE_STEPS * 5 // 8, axis=0)[NOISE_STEPS * 5 // 8]
        # What even the calm cells show right now is noise too: a keyframe's pulse, or gain turned up.
        shared = min(np.partition(motion, len(motion) // 4)[len(motion) // 4], THRESHOLD_FLOOR)
        return np.clip(1.5 * np.maximum(own, shared) + 2, THRESHOLD_FLOOR, THRESHOLD_CEILING)

    def _exposure(self, means: np.ndarray) -> float:
        now, then = means.mean(1), self._means.mean(1)
        lit = (now > _DARK) & (then > _DARK)
        if not lit.any():
            return float(self._exposures.mean())
        return float(np.median(self._exposures[lit] + np.log(now[lit] / then[lit])))

    def _haunted(self, means: np.ndarray, exposure: float, seconds: float, settled: bool) -> np.ndarray:
        scene, scenes = self._pooling @ means, self._scenes * np.float32(np.exp(exposure))
        difference = np.abs(scenes - scene).max(2)
        contrast = np.maximum(np.minimum(scenes.std(1).mean(1), scene.std(0).mean()), _FLAT)
        drift = (np.sqrt((difference**2).mean(1)) / contrast)[self._scene_of]
        if not settled:
            return drift > DRIFT_LIMIT
        ghost = (difference.max(1) > np.minimum(GHOST_LEVELS, GHOST_CONTRASTS * contrast))[self._scene_of]
        aftermath = self._encoded_moving & (seconds - self._encoded_at >= AFTERMATH_S - 0.05)
        return ghost | (drift > np.where(aftermath, AFTERMATH_DRIFT, DRIFT_LIMIT))

    def choose(self, scores: np.ndarray, seconds: float, max_age_s: float) -> Choice:
        """`scores` comes from `change_scores`. Call `commit` once the chosen cells are encoded."""
        means = scores[:, 2:]
        if not len(self._scenes):
            self._now = (means, 0.0, seconds, False)
            return Choice(np.ones(len(means), bool), np.ones(len(means), bool))
        exposure = self._exposure(means)
        gain = exposure - self._exposures
        unexplained = np.abs(means - self._means * np.exp(gain)[:, None]).max(1)
        changed = (scores[:, 0] > self._thresholds(scores[:, 1])) | (unexplained > BRIGHTNESS)

        off = np.abs(means - self._means).max(1) > BRIGHTNESS
        self._exposure_off_since = np.where(off, np.minimum(self._exposure_off_since, seconds), np.inf)
        lasting = seconds - self._exposure_off_since >= EXPOSURE_GRACE_S
        changed |= off & (lasting | (np.abs(gain) > EXPOSURE_AT_ONCE))

        settled = bool(changed.mean() <= SETTLED_SHARE)
        self._now = (means, exposure, seconds, settled)
        news = changed | self._haunted(means, exposure, seconds, settled)
        cells = news | (seconds - self._encoded_at >= max_age_s)
        if cells.mean() >= WHOLE_SHARE:
            cells = np.ones_like(cells)
        return Choice(cells, news)

    def commit(self, cells: np.ndarray) -> None:
        means, exposure, seconds, settled = self._now
        self._encoded_moving[cells] = not settled
        self._means = np.where(cells[:, None], means, self._means)
        self._exposures[cells], self._encoded_at[cells] = exposure, seconds
        self._exposure_off_since[cells] = np.inf
        self._scene_of[cells] = len(self._scenes)
        used, self._scene_of = np.unique(self._scene_of, return_inverse=True)
        self._scenes = np.concatenate([self._scenes, self._pooling @ means[None] * np.float32(np.exp(-exposure))])[used]
