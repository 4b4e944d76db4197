"""Turns steps of pixels into rows, recomputing only what the detector chooses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakSet, WeakValueDictionary

import numpy as np
import torch
import torch.nn.functional as F
from stillskip_kernels.change import SAMPLE, change_scores
from stillskip_kernels.dispatch import use_triton

from stillskip.device.batch import Job, TorchRunner, to_device
from stillskip.device.detector import Choice, Detector
from stillskip.media import Region, region_slices
from stillskip.models import Checkpoint, family_of
from stillskip.models import precision as devices
from stillskip.models.tower import Grid, Tower


class Track:
    """One camera's state within an epoch: what was last encoded for each cell, and what came of it."""

    def __init__(self, tower: Tower, grid: Grid, dtype: torch.dtype, cached: bool) -> None:
        family, device = tower.family, tower.precision.device
        self.grid, self._side = grid, family.cell // SAMPLE
        channels = 3 * family.frames_per_step
        self.detector = Detector(grid.rows, grid.columns, channels)
        self.rows = torch.zeros(grid.cells, family.width, dtype=dtype, device=device)
        self.encoded = torch.zeros(grid.cells, channels, self._side, self._side, device=device)
        self.previous = self.encoded.clone()
        self.cache = new_cache(tower, grid) if cached else None
        self.ignore(())

    def ignore(self, regions: Sequence[Region]) -> None:
        rows, columns, side = self.grid.rows, self.grid.columns, self._side
        watched = torch.ones(rows * side, columns * side)
        for region in regions:
            watched[region_slices(region, columns * side, rows * side, margin=1)] = 0
        by_cell = watched.view(rows, side, columns, side).transpose(1, 2).reshape(-1, side, side)
        self.watched = by_cell.contiguous().to(self.rows.device)


def new_cache(tower: Tower, grid: Grid) -> torch.Tensor:
    return torch.empty(tower.cache_shape(grid), dtype=tower.precision.cache, device=tower.precision.device)


@dataclass
class Request:
    track: Track
    pixels: np.ndarray  # uint8 [frames, H, W, 3]
    seconds: float
    max_stale_s: float
    reuse: bool = True


@dataclass
class Plan:
    track: Track
    pixels: torch.Tensor
    samples: torch.Tensor
    choice: Choice

    @cached_property
    def cost(self) -> int:
        """In patches."""
        return int(np.count_nonzero(self.choice.cells)) * self.track.grid.patches.shape[1]


class Encoder:
    """Use it from one thread, inside `torch.inference_mode()`."""

    def __init__(
        self, checkpoint: Checkpoint, device: str = "auto", dtype: str = "auto", cache_bytes: int | None = None
    ) -> None:
        self.checkpoint, self.family = checkpoint, family_of(checkpoint)
        self.device = devices.choose_device(device)
        self.precision = devices.choose_precision(self.device, dtype, self.family, checkpoint.dtype)
        self.row_dtype = devices.row_dtype(dtype, checkpoint.dtype)
        # Not the default stream, where NVDEC's copies would wait behind the tower.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self.claim_thread()
        self.tower = Tower(checkpoint, self.family, self.precision)
        self._grids: WeakValueDictionary[tuple[int, int], Grid] = WeakValueDictionary()
        self._tracks: WeakSet[Track] = WeakSet()
        self.runner: Callable[[Sequence[Job]], list[torch.Tensor]] = TorchRunner(self.tower)
        self.batch_patches = TorchRunner.batch_patches
        if use_triton(self.device):
            from stillskip.device.graphs import GraphRunner

            self.runner = graphs = GraphRunner(self.tower)
            self.batch_patches = graphs.batch_patches
            graphs.capture()
        self.cache_budget = 0
        self._warm_up()
        self.cache_budget = int(devices.free_memory(self.device) * 0.6) if cache_bytes is None else cache_bytes

    def claim_thread(self) -> None:
        """The current device and stream are properties of each thread."""
        if self._stream is not None:
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(self._stream)

    def _warm_up(self) -> None:
        """One dense step, which also calibrates int8: on shapes of every size, the same at every start."""
        width, height = self.family.frame_size(512, 512, 2, None)
        random = torch.Generator().manual_seed(0)
        picture = torch.zeros(1, 3, height, width)
        for side in (3, 5, 9, 16, 33, 64, 128, 512):
            layer = torch.randn(1, 3, side, side, generator=random) * 0.4 + torch.randn(side, side, generator=random)
            picture += (
                F.interpolate(layer, (height, width), mode="bicubic" if side % 3 else "nearest") * (3 / side) ** 0.6
            )
        frame = (picture[0].permute(1, 2, 0) * 35 + 120).clamp(0, 255).byte().numpy()
        pixels = np.ascontiguousarray(np.stack([frame] * self.family.frames_per_step))
        self.encode(self.plan([Request(self.track(width, height), pixels, 0, math.inf)]))

    @property
    def cache_bytes(self) -> int:
        return sum(track.cache.nbytes for track in self._tracks if track.cache is not None)

    def track(self, width: int, height: int, reuse: bool = True) -> Track:
        """Past the memory budget a track has no cache: it skips still steps, and encodes the others whole."""
        shape = (height // self.family.cell, width // self.family.cell)
        grid = self._grids.get(shape) or self._grids.setdefault(shape, self.tower.grid(*shape))
        needed = math.prod(self.tower.cache_shape(grid)) * self.precision.cache.itemsize
        track = Track(self.tower, grid, self.row_dtype, reuse and self.cache_bytes + needed <= self.cache_budget)
        self._tracks.add(track)
        return track

    def plan(self, requests: Sequence[Request]) -> list[Plan]:
        """Finds the cells to recompute, for one step of each of several tracks, waiting for the device once."""
        pixels = [to_device(request.pixels, self.device) for request in requests]
        found = [
            change_scores(step, r.track.watched, r.track.encoded, r.track.previous)
            for r, step in zip(requests, pixels, strict=True)
        ]
        scores = torch.cat([scores for _, scores in found]).cpu().numpy()
        plans = []
        for request, step, (samples, _) in zip(requests, pixels, found, strict=True):
            track = request.track
            own, scores = scores[: track.grid.cells], scores[track.grid.cells :]
            choice = track.detector.choose(own, request.seconds, request.max_stale_s)
            if not request.reuse or (track.cache is None and choice.cells.any()):
                choice = Choice(np.ones_like(choice.cells), choice.news)
            track.previous = samples
            plans.append(Plan(track, step, samples, choice))
        return plans

    def encode(self, plans: Sequence[Plan]) -> None:
        """Brings each track's rows up to date, in one packed batch."""
        plans = [plan for plan in plans if plan.cost]
        jobs = []
        for plan in plans:
            grid, cache = plan.track.grid, plan.track.cache
            cells = np.flatnonzero(plan.choice.cells)
            jobs.append(Job(grid, plan.pixels, cells, new_cache(self.tower, grid) if cache is None else cache))
        if not jobs:
            return
        indices = to_device(np.concatenate([job.cells for job in jobs]), self.device).split(
            [len(job.cells) for job in jobs]
        )
        for plan, job, index, rows in zip(plans, jobs, indices, self.runner(jobs), strict=True):
            track = plan.track
            # Not in place: the clip in progress holds the earlier rows.
            track.rows = track.rows.index_copy(0, index, rows.to(self.row_dtype))
            whole = len(job.cells) == track.grid.cells
            track.encoded = plan.samples if whole else track.encoded.index_copy(0, index, plan.samples[index])
            track.detector.commit(plan.choice.cells)
