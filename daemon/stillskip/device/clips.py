"""Decides where one epoch's clips begin and end, and what each keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stillskip_kernels import compute_retained_tokens_count, compute_retention_mask

from stillskip.config import Camera
from stillskip.device.pruning import Kept, adaptive_mask
from stillskip.media import Stamp
from stillskip.records.record import as_array

FULL_RECORD_EVERY_S = 60.0
QUIET_STEPS = 4  # after this many steps without change, the next change is an event
# Shares of the cells. A flicker must not hide a large event behind it. But every event costs about two whole steps,
# so one that follows a flicker has to be larger than someone shifting their weight.
FLICKER_SHARE, LARGE_SHARE = 0.05, 0.25


@dataclass(frozen=True)
class Step:
    rows: torch.Tensor  # [cells, width]
    news: np.ndarray  # bool [cells]: the detector reported a change
    stamps: tuple[Stamp, ...]


@dataclass(frozen=True)
class Clip:
    """Steps that belong together. `prune` does the work, and can fail without harming the builder."""

    steps: list[Step]
    shape: tuple[int, int]
    camera: Camera
    still: bool

    def _mask(self, rows: torch.Tensor) -> torch.Tensor:
        size, camera = (len(self.steps), *self.shape), self.camera
        if camera.mode == "ratio":
            return compute_retention_mask(rows, size, 1, camera.ratio)
        if not torch.isfinite(rows).all():
            raise ValueError("the rows have non-finite values (NaN or infinity)")
        news = torch.from_numpy(np.stack([step.news for step in self.steps])).to(rows.device)
        budget = compute_retained_tokens_count(size, 1, camera.ratio)
        return adaptive_mask(rows.unbind(), news.unbind(), camera.adaptive_threshold, budget)

    def prune(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The retained rows, which alone leave the device, and the part of `meta` that describes them."""
        steps, cells = self.steps, len(self.steps[0].rows)
        if self.still:
            kept, index = as_array(steps[0].rows[:0]), np.zeros(0, np.int64)
        else:
            rows = torch.stack([step.rows for step in steps])
            chosen = self._mask(rows).nonzero()[:, 0]
            kept, index = as_array(rows.flatten(0, 1)[chosen]), chosen.cpu().numpy()
        firsts = [step.stamps[0] for step in steps]
        by_camera = all(stamp.camera_ns is not None for stamp in firsts)
        return kept, {
            "dtype": kept.dtype.name,
            "width": kept.shape[1],
            "grid": [len(steps), *self.shape],
            "index": index.tolist(),
            "counts": np.bincount(index // cells, minlength=len(steps)).tolist(),
            "total": len(steps) * cells,
            "mode": self.camera.mode,
            "ratio": self.camera.ratio,
            "pts": [stamp.pts for stamp in firsts],
            "time_ns": [stamp.camera_ns if by_camera else stamp.time_ns for stamp in firsts],
            "clock": "camera" if by_camera else "host" if self.camera.live else "file",
            "frame_times": [[round(s.pts - firsts[0].pts, 6) + 0.0 for s in step.stamps] for step in steps],
            "changed": [int(step.news.sum()) for step in steps],
        }


class ClipBuilder:
    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape = shape
        self._steps: list[Step] = []
        self._kept: Kept | None = None  # adaptive mode: the picture that consumers will have
        self._quiet = 0  # steps since something differed from it
        self._calm = 0  # steps since more than a flicker did
        self._base_pts: float | None = None  # of the record that a still record may repeat

    @property
    def open(self) -> bool:
        return bool(self._steps)

    def forget_base(self) -> None:
        """The last full record may not have reached Redis, so the next must not refer to it."""
        self._base_pts = None

    def add(self, step: Step, camera: Camera) -> list[Clip]:
        """The clips that `step` completes."""
        clips, onset = [], False
        if camera.mode == "adaptive":
            self._kept = self._kept or Kept(step.rows)
            news = torch.from_numpy(step.news).to(step.rows.device)
            moved = int(self._kept.advance(step.rows, news, camera.adaptive_threshold).sum())
            active, large = moved > 0, moved > LARGE_SHARE * len(news)
            onset = (active and self._quiet >= QUIET_STEPS) or (large and self._calm >= QUIET_STEPS)
            if onset or (self._steps and self._overdue(step) and self._still(camera)):
                clips += self.flush(camera)
            self._quiet = 0 if active else self._quiet + 1
            self._calm = 0 if moved > FLICKER_SHARE * len(news) else self._calm + 1
            if active or (not self._steps and self._overdue(step)):
                self._base_pts = None
        else:
            self._kept, self._quiet, self._calm, self._base_pts = None, 0, 0, None
        self._steps.append(step)
        # The first step of an event goes out at once, and whole.
        return clips + (self.flush(camera) if onset or len(self._steps) >= camera.steps else [])

    def _overdue(self, step: Step) -> bool:
        return self._base_pts is not None and step.stamps[0].pts - self._base_pts >= FULL_RECORD_EVERY_S - 1e-6

    def _still(self, camera: Camera) -> bool:
        return camera.mode == "adaptive" and self._base_pts is not None

    def flush(self, camera: Camera) -> list[Clip]:
        steps, self._steps = self._steps, []
        if not steps:
            return []
        still = self._still(camera)
        if not still:
            # Only a clip in which nothing moved may be repeated: others can end on a partly updated picture.
            self._base_pts = steps[0].stamps[0].pts if self._quiet >= len(steps) else None
        return [Clip(steps, self._shape, camera, still)]
