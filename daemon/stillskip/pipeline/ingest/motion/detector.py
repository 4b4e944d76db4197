"""Decides which cells of a step to recompute. Pure logic over the step's samples.

Every comparison is with the pixels last *sent to be encoded*, so slow change adds up until it counts.
A cell is chosen when

1. its own pixels changed by more than its learned noise, exposure aside;
2. exposure has moved far, or for long;
3. the rest of the scene is no longer the one that it attended to, which is what would leave ghosts; or
4. it has reached the age limit.

A cell that the background expects is not chosen for a change of light alone. If it is dynamic too, its own pixels
do not count at all, and it counts towards the scene as it last did.

Where the model works by the patch and the scene moves, that is done on credit. Of a cell that rule 1 chose, only the
patches that changed must be recomputed, and of one that rule 3 chose, none: the device refreshes the heavy ones. A cell
that has drifted, or could keep a ghost, is *owed*, and is recomputed whole at the step at which the scene settles.

Amounts are in levels of 0 to 255.
"""

import math
from dataclasses import dataclass

import numpy as np

from stillskip.pipeline.ingest.motion.background import Verdict
from stillskip.pipeline.ingest.motion.samples import Samples
from stillskip.pipeline.ingest.motion.thumbnails import DARK

# A cell's threshold follows its noise, between these. The floor is under the faintest object we promise to see.
THRESHOLD_FLOOR, THRESHOLD_CEILING = 8.0, 24.0
NOISE_STEPS, NOISE_KEYFRAMES = 32, 6
BRIGHTNESS = 4.0  # of a whole cell, against what exposure explains
EXPOSURE_AT_ONCE, EXPOSURE_GRACE_S = 0.12, 2.0  # a log gain; how long a smaller one is let pass
SCENE_SIDE = 8  # a scene is remembered as this many block means a side, whatever the model's grid
# Drift is the RMS difference between the scene and the one that a cell attended to, over the scene's
# contrast: a tower makes more of a small thing in a plain scene than in a rich one.
DRIFT_LIMIT = 0.25
# While something moves elsewhere. A dynamic cell's row wanders further by itself than a smaller drift would take it.
DYNAMIC_DRIFT_LIMIT = 1.0
# Once movement stops, one block this far from the remembered scene is enough: in levels, or in contrasts.
GHOST_LEVELS, GHOST_CONTRASTS = 12.0, 0.5
SETTLED_SHARE = 0.05
# A codec's smear and the exposure go on clearing after movement stops. So a cell that was encoded
# during movement, or less than this long after it, is held to a tighter drift once it is this old.
AFTERMATH_S, AFTERMATH_DRIFT = 1.5, 0.04
# From this share the whole step is recomputed: little dearer, and exact.
WHOLE_SHARE = 0.8
PATCH_GAIN = 0.03  # a log gain from which a changed cell is whole, so that its patches share one exposure
NEAR_PEAK = 0.75  # of its cell's highest score, from which a patch has changed even below the thresholds
LEAST_DRIFT = 0.003  # of a step that moves: whatever the blocks miss
REFRESH_TURNS = 6  # dynamic cells reach the age limit in this many groups, evenly spaced in time
_FLAT = 8.0  # the least contrast that a scene is taken to have


@dataclass(frozen=True)
class _Scene:
    """A summary of the whole picture, as a cell attended to it."""

    means: np.ndarray  # [channels, cells]
    blocks: np.ndarray  # [channels, blocks]
    contrast: float
    exposure: float  # a log gain
    settled: bool  # next to nothing moves


@dataclass(frozen=True)
class Choice:
    """The masks are bool, per cell. The rest is for `commit`."""

    recompute: np.ndarray
    changed: np.ndarray  # those among them whose rows should say something new
    moved: np.ndarray  # those among them whose own pixels or exposure changed
    patient: np.ndarray  # with a drift: those whose background has moved, so that no refresh would keep them close
    patches: np.ndarray  # [cells, patches in a cell]: what must be recomputed
    drift: float  # since the step before, if this one is done on credit, and else 0
    owed: np.ndarray
    samples: Samples
    seconds: float
    scene: _Scene
    exposure_off_since: np.ndarray


def _ranked(values: np.ndarray, rank: int) -> np.ndarray:
    """Along the last axis. Sorting a few dozen values is quicker than `np.partition` or `np.median`."""
    return np.sort(values)[..., rank]


class _Noise:
    """A noise estimate, from each cell's latest scores from one picture to the next."""

    def __init__(self, cells: int, length: int) -> None:
        self._history, self._count = np.zeros((cells, length), np.float32), 0

    def thresholds(self, motion: np.ndarray, witnesses: np.ndarray) -> np.ndarray:
        # What even the calm cells show right now is noise too: a keyframe's pulse, or gain turned up.
        heard = motion[witnesses]
        shared = min(float(_ranked(heard, len(heard) // 4)), THRESHOLD_FLOOR) if len(heard) else 0.0
        noise = np.maximum(_ranked(self._history, self._history.shape[1] * 5 // 8), shared)
        return np.minimum(np.maximum(1.5 * noise + 2, THRESHOLD_FLOOR), THRESHOLD_CEILING)

    def learn(self, motion: np.ndarray) -> None:
        self._history[:, self._count % self._history.shape[1]] = motion
        self._count += 1


class Detector:
    """One camera's change detector.

    This runs for every step of every camera, so it avoids numpy's slow paths: means are held channels first, and sums
    stand for means.
    """

    def __init__(self, rows: int, columns: int, channels: int, watched: np.ndarray, across: int) -> None:
        """`watched` is laid out as samples are, and is 0 for those that never count as change.

        A cell is so many patches `across`, or 1 if it is always recomputed whole.
        """
        cells, self._across = rows * columns, across
        # What is not watched must not make the rest look calmer or plainer than it is, which would mean more work.
        self._watched, self._whole = None if watched.all() else watched, watched.all((0, 1, 2))
        row, column = np.divmod(np.arange(cells), columns)
        block = row * SCENE_SIDE // rows * SCENE_SIDE + column * SCENE_SIDE // columns
        members = (block[:, None] == np.unique(block)).astype(np.float32)
        self._pooling = members / members.sum(0)
        self._noise, self._keyframe_noise = _Noise(cells, NOISE_STEPS), _Noise(cells, NOISE_KEYFRAMES)
        self._moved_at = -math.inf
        self._limiter = np.arange(cells) * REFRESH_TURNS // cells / REFRESH_TURNS
        self._previous: Samples | None = None
        self._previous_scene = _Scene(np.zeros(0), np.zeros(0), 0.0, 0.0, settled=False)
        self._scene_means = np.zeros((channels, cells), np.float32)  # of the last step, without its exposure
        # Each cell as it was last encoded.
        self._encoded: Samples | None = None
        self._exposures = np.zeros(cells)
        self._encoded_at = np.full(cells, -np.inf)
        self._encoded_moving = np.zeros(cells, bool)
        self._exposure_off_since = np.full(cells, np.inf)
        self._owed = np.zeros(cells, bool)
        # The scenes that cells attended to, without their exposure.
        self._scenes = np.zeros((0, channels, members.shape[1]), np.float32)
        self._contrasts = np.zeros(0)
        self._scene_of = np.zeros(cells, np.int64)

    @property
    def fresh(self) -> bool:
        """Nothing has been committed yet."""
        return self._encoded is None

    def _watched_part(self, samples: Samples) -> Samples:
        return samples if self._watched is None else Samples.of(samples.values * self._watched)

    def keyframes_differ(self, earlier: Samples, later: Samples, verdict: Verdict) -> bool:
        """Each is coded afresh, so they have a noise of their own, which this learns. Steps are not affected."""
        earlier, later = self._watched_part(earlier), self._watched_part(later)
        scores = later.scores(earlier)
        self._keyframe_noise.learn(scores)
        moved = (scores > self._keyframe_noise.thresholds(scores, self._whole & ~verdict.dynamic)) & ~verdict.dynamic
        relit = np.abs(later.means - earlier.means).max(0) > BRIGHTNESS
        return bool((moved | (relit | verdict.dynamic) & ~verdict.expected).any())

    def _exposure(self, means: np.ndarray, encoded_means: np.ndarray) -> float:
        """The median of what each cell says."""
        now, then = means.sum(0), encoded_means.sum(0)
        lit = np.minimum(now, then) > DARK * len(means)
        if not lit.any():
            return float(self._exposures.mean())
        votes = np.sort(self._exposures[lit] + np.log(now[lit] / then[lit]))
        return float(votes[len(votes) // 2] + votes[(len(votes) - 1) // 2]) / 2

    def _contrast(self, samples: Samples) -> float:
        blocks = samples.means @ self._pooling
        centred = blocks - blocks.sum(1, keepdims=True) / blocks.shape[1]
        return float(np.sqrt((centred * centred).sum(1) / blocks.shape[1]).sum()) / len(blocks)

    def _drifted(self, scene: _Scene, seconds: float, patient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells that attended to a scene too unlike this one, and those for which it would leave a ghost.

        The `patient` ones put up with more.
        """
        gain = math.exp(scene.exposure)
        difference = np.abs(self._scenes * gain - scene.blocks).max(1)
        contrast = np.maximum(np.minimum(self._contrasts * gain, scene.contrast), _FLAT)
        drift = (np.sqrt((difference * difference).sum(1) / difference.shape[1]) / contrast)[self._scene_of]
        ghost = (difference.max(1) > np.minimum(GHOST_LEVELS, GHOST_CONTRASTS * contrast))[self._scene_of]
        drifted = drift > DRIFT_LIMIT
        if scene.settled:
            aftermath = self._encoded_moving & (seconds - self._encoded_at >= AFTERMATH_S - 0.05)
            drifted |= ghost | self._owed | aftermath & (drift > AFTERMATH_DRIFT)
        return np.where(patient, drift > DYNAMIC_DRIFT_LIMIT, drifted), ghost & ~patient

    def _drift_of_step(self, scene: _Scene) -> float:
        before = self._previous_scene
        difference = np.abs(before.blocks * math.exp(scene.exposure - before.exposure) - scene.blocks).max(0)
        contrast = max(min(before.contrast, scene.contrast), _FLAT)
        return math.sqrt((difference * difference).sum() / len(difference)) / contrast + LEAST_DRIFT

    def _changed_patches(self, samples: Samples) -> np.ndarray:
        """At least one of every cell."""
        assert self._encoded is not None
        scores, brightness = samples.patch_scores(self._encoded, self._across)
        near_peak = scores >= NEAR_PEAK * scores.max(1, keepdims=True)
        return (scores > THRESHOLD_FLOOR) | (brightness > BRIGHTNESS) | near_peak

    def _every_patch_of(self, cells: np.ndarray) -> np.ndarray:
        return cells[:, None].repeat(self._across**2, 1)

    def _stale(self, seconds: float, max_age_s: float, dynamic: np.ndarray) -> np.ndarray:
        now, then = (np.floor((time + 1e-6) / max_age_s - self._limiter) for time in (seconds, self._encoded_at))
        return np.where(dynamic, now > then, seconds - self._encoded_at >= max_age_s)

    def _pixels_changed(self, samples: Samples, dynamic: np.ndarray) -> np.ndarray:
        assert self._encoded is not None and self._previous is not None
        scores = samples.scores(self._encoded)
        if dynamic.all():
            return scores > THRESHOLD_FLOOR
        motion = scores if self._previous is self._encoded else samples.scores(self._previous)
        self._noise.learn(motion)
        return scores > np.where(dynamic, THRESHOLD_FLOOR, self._noise.thresholds(motion, self._whole & ~dynamic))

    def choose(self, samples: Samples, seconds: float, max_age_s: float, verdict: Verdict, reuse: bool) -> Choice:
        """Call `commit` next. Without `reuse`, all is recomputed."""
        contrast, samples = self._contrast(samples), self._watched_part(samples)
        means, count, excused = samples.means, len(self._scene_of), verdict.expected & verdict.dynamic
        every = np.ones(count, bool)
        if self._encoded is None or self._previous is None:
            scene = _Scene(means, means @ self._pooling, contrast, 0.0, settled=False)
            whole = every, every, every, ~every, self._every_patch_of(every), 0.0, self._owed
            return Choice(*whole, samples, seconds, scene, self._exposure_off_since)
        exposure = self._exposure(means, self._encoded.means)
        gain = exposure - self._exposures
        unexplained = np.abs(means - self._encoded.means * np.exp(gain)).max(0)
        moved = (unexplained > BRIGHTNESS) & ~verdict.expected
        if not excused.all():
            moved |= self._pixels_changed(samples, verdict.dynamic) & ~excused

        off = np.abs(means - self._encoded.means).max(0) > BRIGHTNESS
        off_since = np.where(off, np.minimum(self._exposure_off_since, seconds), np.inf)
        overdue = seconds - off_since >= EXPOSURE_GRACE_S
        exposed = off & ~verdict.expected & (overdue | (np.abs(gain) > EXPOSURE_AT_ONCE))
        moved |= exposed

        means = np.where(excused, self._scene_means * math.exp(exposure), means)
        settled = bool(np.count_nonzero(moved) <= SETTLED_SHARE * count)
        scene = _Scene(means, means @ self._pooling, contrast, exposure, settled)
        patient = excused & moved.any()
        drifted, ghost = self._drifted(scene, seconds, patient)
        changed, stale = moved | drifted, self._stale(seconds, max_age_s, verdict.dynamic)
        recompute, drift, owed = changed | stale, 0.0, self._owed
        patches = self._every_patch_of(recompute)
        if self._across > 1 and not settled:
            patient = patient & (samples.scores(self._encoded) > THRESHOLD_FLOOR)
            patches = self._every_patch_of(stale | exposed | patient & drifted | moved & (np.abs(gain) > PATCH_GAIN))
            patches |= moved[:, None] & self._changed_patches(samples)
            drift, owed = self._drift_of_step(scene), owed | drifted | ghost
        if not reuse or np.count_nonzero(patches) >= WHOLE_SHARE * patches.size:
            recompute, patches, drift = every, self._every_patch_of(every), 0.0
        return Choice(recompute, changed, moved, patient, patches, drift, owed, samples, seconds, scene, off_since)

    def commit(self, choice: Choice) -> None:
        """The patches of `choice.patches` will be encoded."""
        cells, whole, scene, seconds = choice.recompute, choice.patches.all(1), choice.scene, choice.seconds
        self._previous, self._previous_scene = choice.samples, scene
        self._scene_means = scene.means / math.exp(scene.exposure)
        self._exposure_off_since = np.where(whole, np.inf, choice.exposure_off_since)
        self._owed = choice.owed & ~whole
        if not scene.settled and not self.fresh:
            self._moved_at = seconds
        if not cells.any():
            return
        if self._encoded is None or whole.all():
            self._encoded = choice.samples
        else:
            self._encoded = self._encoded.updated(choice.patches, choice.samples)
        self._exposures[whole], self._encoded_at[whole] = scene.exposure, seconds
        self._encoded_moving[cells] = not scene.settled or seconds - self._moved_at < AFTERMATH_S - 0.05
        self._scene_of[cells] = len(self._scenes)
        used, gain = np.bincount(self._scene_of) > 0, math.exp(scene.exposure)
        self._scene_of = (used.cumsum() - 1)[self._scene_of]
        self._scenes = np.concatenate([self._scenes, scene.blocks[None] / gain])[used]
        self._contrasts = np.concatenate([self._contrasts, [scene.contrast / gain]])[used]
