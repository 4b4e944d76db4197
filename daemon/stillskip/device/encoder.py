"""Puts a batch on the device: one upload, the tower, every camera's questions, and one copy back."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import structlog
import torch
import torch.nn.functional as F
from stillskip_kernels.dispatch import triton_problem, wants_triton
from stillskip_kernels.evs import pair_distances

from stillskip.device.batch import Job, Layout, Runner, TorchRunner
from stillskip.device.caches import Cache, CachePool
from stillskip.device.questions import Compare, Fetch, Question
from stillskip.device.rows import SPARE_ROW, RowPool, Rows
from stillskip.device.transfer import Mark, Parcel
from stillskip.messages.device import Loaded
from stillskip.models import Checkpoint, family_of, precision
from stillskip.models.cells import write_cells
from stillskip.models.tower import COLUMNS, Grid, Tower

log = structlog.get_logger()

_CACHE_SHARE = 0.6  # of the memory that is free once the tower is loaded
_DECODER_SHARE, _CONTEXT_BYTES = 0.1, 600 * 10**6  # each process that uses NVDEC has a CUDA context of its own


@dataclass(eq=False)
class Track:
    """What the device holds for one camera. Without a cache, its changed steps are encoded whole."""

    grid: Grid
    cache: Cache | None
    rows: Rows | None = None


@dataclass(frozen=True)
class Update:
    track: Track
    picture: np.ndarray  # uint8 [cells, patches in a cell, values in a patch]
    cells: np.ndarray  # their numbers


@dataclass(frozen=True)
class Submitted:
    """A batch that the device may still be working on."""

    questions: Sequence[Question]
    results: Parcel
    marks: tuple[Mark, Mark, Mark]  # before, after the tower, and at the end

    def answers(self) -> list[np.ndarray]:
        """The one place that waits for the device."""
        self.marks[-1].wait()
        distances, rows = self.results.arrays
        answers = []
        for question in self.questions:
            if isinstance(question, Compare):
                answer, distances = distances[: len(question.first)], distances[len(question.first) :]
            else:
                answer, rows = rows[: len(question.index)], rows[len(question.index) :]
            answers.append(answer)
        return answers

    def seconds(self) -> tuple[float, float]:
        """Spent on the tower and on the questions. Call it after `answers`."""
        return self.marks[1].seconds_since(self.marks[0]), self.marks[2].seconds_since(self.marks[1])


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


class Encoder:
    """Use it from the thread that made it."""

    @torch.inference_mode()
    def __init__(
        self, checkpoint: Checkpoint, device: str = "auto", dtype: str = "auto", cache_bytes: int | None = None
    ) -> None:
        self.checkpoint, self.family = checkpoint, family_of(checkpoint)
        self.device = precision.choose_device(device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        self.precision = precision.choose_precision(self.device, dtype, self.family, checkpoint.dtype)
        self.tower = Tower(checkpoint, self.family, self.precision)
        self.rows = RowPool(self.family.width, precision.row_dtype(dtype, checkpoint.dtype), self.device)
        self.caches = CachePool(self.precision.cache, self.device, budget_bytes=0)
        self._grids: WeakValueDictionary[tuple[int, int], Grid] = WeakValueDictionary()
        self.runner = self._choose_runner()
        self._warm_up()
        self._free_bytes = precision.free_memory(self.device)
        self.caches.budget_bytes = int(self._free_bytes * _CACHE_SHARE) if cache_bytes is None else cache_bytes

    def _choose_runner(self) -> Runner:
        if not wants_triton(self.device) or self.precision.int8:
            return TorchRunner(self.tower)
        if (problem := triton_problem(self.device)) is None:
            from stillskip.device.graphs import GraphRunner

            return GraphRunner(self.tower)
        log.warning(
            "Triton cannot run, so the tower runs in plain torch, which is slower; "
            "install Triton, a C compiler and Python's headers",
            cause=problem,
        )
        return TorchRunner(self.tower)

    def _warm_up(self) -> None:
        """One dense step, which also calibrates int8: on shapes of every size, the same at every start."""
        family = self.family
        width, height = family.frame_size(512, 512, 2, None)
        random = torch.Generator().manual_seed(0)
        picture = torch.zeros(1, 3, height, width)
        for side in (3, 5, 9, 16, 33, 64, 128, 512):
            layer = torch.randn(1, 3, side, side, generator=random) * 0.4 + torch.randn(side, side, generator=random)
            picture += (
                F.interpolate(layer, (height, width), mode="bicubic" if side % 3 else "nearest") * (3 / side) ** 0.6
            )
        frame = (picture[0].permute(1, 2, 0) * 35 + 120).clamp(0, 255).byte().numpy()
        track = self.track((height // family.cell, width // family.cell))
        update = Update(track, write_cells([frame], family), np.arange(track.grid.cells))
        self.submit([update], [Compare(np.array([SPARE_ROW]), np.array([SPARE_ROW]))]).answers()

    def describe(self) -> Loaded:
        return Loaded(
            self.checkpoint.name,
            self.checkpoint.revision,
            self.family,
            str(self.device),
            self.precision.name,
            str(self.rows.tensor.dtype).removeprefix("torch."),
            torch.get_num_threads(),
            self.device.index,
            decoder_contexts(self.device, self._free_bytes),
        )

    def track(self, shape: tuple[int, int], reuse: bool = True) -> Track:
        """`shape` is in cells. Call `release` when done with it."""
        grid = self._grids.get(shape) or self._grids.setdefault(shape, self.tower.grid(*shape))
        return Track(grid, self.caches.take(self.tower.cache_shape(grid)) if reuse else None)

    def release(self, track: Track) -> None:
        if track.cache:
            self.caches.give_back(track.cache)

    def _jobs(self, updates: Sequence[Update]) -> list[Job]:
        shape_of = self.tower.cache_shape
        needed = Counter(shape_of(update.track.grid) for update in updates if update.track.cache is None)
        scratch = {shape: iter(self.caches.scratch(shape, count)) for shape, count in needed.items()}
        jobs = []
        for update in updates:
            grid, cache = update.track.grid, update.track.cache
            jobs.append(
                Job(grid, update.picture, update.cells, cache.tensor if cache else next(scratch[shape_of(grid)]))
            )
        return jobs

    def _fill(self, layout: Layout, tables: Sequence[Rows], parcel: Parcel) -> None:
        """The pixels of padding are left as they are: nothing reads what comes of them."""
        pixels, patches, targets = parcel.arrays[:3]
        per_cell = self.tower.per_cell
        by_cell = pixels.reshape(-1, per_cell, self.tower.patch_values)
        patches[:], targets[:] = -1, SPARE_ROW
        for job, start, rows in zip(layout.jobs, layout.starts, tables, strict=True):
            cells = slice(start // per_cell, start // per_cell + len(job.cells))
            np.take(job.picture, job.cells, axis=0, out=by_cell[cells], mode="clip")  # "raise" would copy twice
            patches[start : start + len(job.patches)] = job.patches
            targets[cells] = rows.index[job.cells]

    @torch.inference_mode()
    def submit(self, updates: Sequence[Update], questions: Sequence[Question] = ()) -> Submitted:
        """Does not wait for a GPU. The pictures are not needed afterwards, and each track has its new rows."""
        jobs = self._jobs(updates)
        layout = self.runner.lay_out(jobs) if jobs else Layout([], [], 0, _joined([]))
        self.rows.reserve(sum(len(job.cells) for job in jobs))
        tables = [self.rows.renewed(update.track.rows, update.cells) for update in updates]
        compares = [question for question in questions if isinstance(question, Compare)]
        first, second = _joined([each.first for each in compares]), _joined([each.second for each in compares])
        fetched = _joined([question.index for question in questions if isinstance(question, Fetch)])
        numbers = [layout.tables, first, second, fetched]
        parcel = Parcel(
            [
                ((layout.patches, self.tower.patch_values), torch.uint8),
                ((layout.patches, COLUMNS), torch.int32),
                ((layout.patches // self.tower.per_cell,), torch.int64),
                *((each.shape, torch.int64) for each in numbers),
            ],
            self.device,
        )
        self._fill(layout, tables, parcel)
        for target, source in zip(parcel.arrays[3:], numbers, strict=True):
            target[:] = source
        pool = self.rows.tensor
        row_bytes = pool.shape[1] * pool.dtype.itemsize
        results = Parcel([(first.shape, torch.float32), ((len(fetched), row_bytes), torch.uint8)], self.device)

        began = Mark(self.device)
        parcel.upload()
        pixels, patches, targets, runner_tables, first_places, second_places, fetched_places = parcel.tensors
        if jobs:
            pool.index_copy_(0, targets, self.runner(layout, pixels, patches, runner_tables).to(pool.dtype))
        encoded = Mark(self.device)
        distances, rows = results.tensors
        if len(first):
            pair_distances(pool, first_places, second_places, out=distances)
        if len(fetched):
            torch.index_select(pool, 0, fetched_places, out=rows.view(pool.dtype))
        results.download()
        for update, table in zip(updates, tables, strict=True):
            update.track.rows = table
        return Submitted(questions, results, (began, encoded, Mark(self.device)))


def decoder_contexts(device: torch.device, free_bytes: int) -> int:
    return math.floor(free_bytes * _DECODER_SHARE / _CONTEXT_BYTES) if device.type == "cuda" else 0
