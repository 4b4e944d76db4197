"""Decides which cells of a step to recompute. Pure logic over the step's samples.

Every comparison is with the pixels last *sent to be encoded*, so slow change adds up until it counts.
A cell is chosen when

1. its own pixels changed by more than its learned noise, exposure aside;
2. exposure has moved far, or for long;
3. the rest of the scene is no longer the one that it attended to, which is what would leave ghosts; or
4. it has reached the age limit.

Amounts are in levels of 0 to 255.
"""

import math
from dataclasses import dataclass

import numpy as np

from stillskip.ingest.samples import Samples

# A cell's threshold follows its noise, between these. The floor is under the faintest object we promise to see.
THRESHOLD_FLOOR, THRESHOLD_CEILING = 8.0, 24.0
NOISE_STEPS, NOISE_KEYFRAMES = 32, 6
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
class _Scene:
    blocks: np.ndarray  # [channels, blocks]
    contrast: float
    exposure: float  # a log gain
    settled: bool  # next to nothing moves


@dataclass(frozen=True)
class Choice:
    """The masks are bool, per cell. The rest is for `commit`."""

    recompute: np.ndarray
    changed: np.ndarray  # those among them whose rows should say something new
    samples: Samples
    seconds: float
    scene: _Scene
    exposure_off_since: np.ndarray


def _ranked(values: np.ndarray, rank: int) -> np.ndarray:
    """Along the last axis. Sorting a few dozen values is quicker than `np.partition` or `np.median`."""
    return np.sort(values)[..., rank]


class _Noise:
    """Each cell's latest scores from one picture to the next."""

    def __init__(self, cells: int, length: int) -> None:
        self._history, self._count = np.zeros((cells, length), np.float32), 0

    def thresholds(self, motion: np.ndarray) -> np.ndarray:
        # What even the calm cells show right now is noise too: a keyframe's pulse, or gain turned up.
        shared = min(float(_ranked(motion, len(motion) // 4)), THRESHOLD_FLOOR)
        noise = np.maximum(_ranked(self._history, self._history.shape[1] * 5 // 8), shared)
        return np.minimum(np.maximum(1.5 * noise + 2, THRESHOLD_FLOOR), THRESHOLD_CEILING)

    def learn(self, motion: np.ndarray) -> None:
        self._history[:, self._count % self._history.shape[1]] = motion
        self._count += 1


class Detector:
    """This runs for every step of every camera, so it avoids numpy's slow paths: means are held channels first,
    and sums stand for means."""

    def __init__(self, rows: int, columns: int, channels: int) -> None:
        cells = rows * columns
        row, column = np.divmod(np.arange(cells), columns)
        block = row * SCENE_SIDE // rows * SCENE_SIDE + column * SCENE_SIDE // columns
        members = (block[:, None] == np.unique(block)).astype(np.float32)
        self._pooling = members / members.sum(0)
        self._noise, self._keyframe_noise = _Noise(cells, NOISE_STEPS), _Noise(cells, NOISE_KEYFRAMES)
        self._moved_at = -math.inf
        self._previous: Samples | None = None
        # Each cell as it was last encoded.
        self._encoded: Samples | None = None
        self._exposures = np.zeros(cells)
        self._encoded_at = np.full(cells, -np.inf)
        self._encoded_moving = np.zeros(cells, bool)
        self._exposure_off_since = np.full(cells, np.inf)
        # The scenes that cells attended to, without their exposure.
        self._scenes = np.zeros((0, channels, members.shape[1]), np.float32)
        self._contrasts = np.zeros(0)
        self._scene_of = np.zeros(cells, np.int64)

    @property
    def fresh(self) -> bool:
        """Nothing has been committed yet."""
        return self._encoded is None

    def keyframes_differ(self, earlier: Samples, later: Samples) -> bool:
        """Each is coded afresh, so they have a noise of their own, which this learns. Steps are not affected."""
        scores = later.scores(earlier)
        self._keyframe_noise.learn(scores)
        moved = scores > self._keyframe_noise.thresholds(scores)
        return bool(moved.any() or np.abs(later.means - earlier.means).max() > BRIGHTNESS)

    def _exposure(self, means: np.ndarray, encoded_means: np.ndarray) -> float:
        """The median of what each cell says."""
        now, then = means.sum(0), encoded_means.sum(0)
        lit = np.minimum(now, then) > _DARK * len(means)
        if not lit.any():
            return float(self._exposures.mean())
        votes = np.sort(self._exposures[lit] + np.log(now[lit] / then[lit]))
        return float(votes[len(votes) // 2] + votes[(len(votes) - 1) // 2]) / 2

    def _scene(self, means: np.ndarray, exposure: float, settled: bool) -> _Scene:
        blocks = means @ self._pooling
        centred = blocks - blocks.sum(1, keepdims=True) / blocks.shape[1]
        contrast = float(np.sqrt((centred * centred).sum(1) / blocks.shape[1]).sum()) / len(blocks)
        return _Scene(blocks, contrast, exposure, settled)

    def _drifted(self, scene: _Scene, seconds: float) -> np.ndarray:
        """The cells that attended to a scene too unlike this one."""
        gain = math.exp(scene.exposure)
        difference = np.abs(self._scenes * gain - scene.blocks).max(1)
        contrast = np.maximum(np.minimum(self._contrasts * gain, scene.contrast), _FLAT)
        drift = (np.sqrt((difference * difference).sum(1) / difference.shape[1]) / contrast)[self._scene_of]
        if not scene.settled:
            return drift > DRIFT_LIMIT
        ghost = (difference.max(1) > np.minimum(GHOST_LEVELS, GHOST_CONTRASTS * contrast))[self._scene_of]
        aftermath = self._encoded_moving & (seconds - self._encoded_at >= AFTERMATH_S - 0.05)
        return ghost | (drift > np.where(aftermath, AFTERMATH_DRIFT, DRIFT_LIMIT))

    def choose(self, samples: Samples, seconds: float, max_age_s: float) -> Choice:
        """Call `commit` next."""
        means, count = samples.means, len(self._scene_of)
        if self._encoded is None or self._previous is None:
            every, scene = np.ones(count, bool), self._scene(means, 0.0, settled=False)
            return Choice(every, every, samples, seconds, scene, self._exposure_off_since)
        scores = samples.scores(self._encoded)
        motion = scores if self._previous is self._encoded else samples.scores(self._previous)
        exposure = self._exposure(means, self._encoded.means)
        gain = exposure - self._exposures
        unexplained = np.abs(means - self._encoded.means * np.exp(gain)).max(0)
        self._noise.learn(motion)
        changed = (scores > self._noise.thresholds(motion)) | (unexplained > BRIGHTNESS)

        off = np.abs(means - self._encoded.means).max(0) > BRIGHTNESS
        off_since = np.where(off, np.minimum(self._exposure_off_since, seconds), np.inf)
        changed |= off & ((seconds - off_since >= EXPOSURE_GRACE_S) | (np.abs(gain) > EXPOSURE_AT_ONCE))

        scene = self._scene(means, exposure, bool(np.count_nonzero(changed) <= SETTLED_SHARE * count))
        changed |= self._drifted(scene, seconds)
        recompute = changed | (seconds - self._encoded_at >= max_age_s)
        if np.count_nonzero(recompute) >= WHOLE_SHARE * count:
            recompute = np.ones(count, bool)
        return Choice(recompute, changed, samples, seconds, scene, off_since)

    def commit(self, choice: Choice) -> None:
        """The cells of `choice.recompute` will be encoded."""
        cells, scene, seconds = choice.recompute, choice.scene, choice.seconds
        self._previous = choice.samples
        self._exposure_off_since = np.where(cells, np.inf, choice.exposure_off_since)
        if not scene.settled and not self.fresh:
            self._moved_at = seconds
        if not cells.any():
            return
        if self._encoded is None or cells.all():
            self._encoded = choice.samples
        else:
            self._encoded = self._encoded.updated(cells, choice.samples)
        self._exposures[cells], self._encoded_at[cells] = scene.exposure, seconds
        self._encoded_moving[cells] = not scene.settled or seconds - self._moved_at < AFTERMATH_S - 0.05
        self._scene_of[cells] = len(self._scenes)
        used, gain = np.bincount(self._scene_of) > 0, math.exp(scene.exposure)
        self._scene_of = (used.cumsum() - 1)[self._scene_of]
        self._scenes = np.concatenate([self._scenes, scene.blocks[None] / gain])[used]
        self._contrasts = np.concatenate([self._contrasts, [scene.contrast / gain]])[used]
