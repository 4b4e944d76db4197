"""Puts a batch on the device: one upload, the tower, every camera's operations, and one copy back."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch
import torch.nn.functional as F
from stillskip_kernels.chunks import Selection
from stillskip_kernels.quantise import quantise_rows

from stillskip.models import Checkpoint, family_of, precision
from stillskip.models.cells import write_cells
from stillskip.models.tower import COLUMNS, Grid, Tower
from stillskip.pipeline.device.batch import BatchLayout, CellJob
from stillskip.pipeline.device.caches import Cache
from stillskip.pipeline.device.memory import DeviceMemory, decoder_bytes
from stillskip.pipeline.device.ops import Answer, Compare, Fetch, Fetched, Op
from stillskip.pipeline.device.rows import SPARE_ROW, Rows
from stillskip.pipeline.device.runners import choose_runner
from stillskip.pipeline.device.transfer import DeviceEvent, Section, TransferBuffer
from stillskip.pipeline.messages import Loaded
from stillskip.records.repairs import block_size, int8_row


@dataclass(eq=False)
class Track:
    """What the device holds for one camera. Without a cache, its changed steps are encoded whole."""

    grid: Grid
    cache: Cache | None = None
    rows: Rows | None = None

    @property
    def cached(self) -> bool:
        return self.cache is not None and not self.cache.evicted


@dataclass(frozen=True)
class Update:
    """A camera's new picture, and the cells of it to encode."""

    track: Track
    picture: np.ndarray  # uint8 [cells, patches in a cell, values in a patch]
    cells: np.ndarray  # their numbers


@dataclass(frozen=True)
class Submitted:
    """A batch that the device may still be working on."""

    ops: Sequence[Op]
    results: TransferBuffer
    marks: tuple[DeviceEvent, DeviceEvent, DeviceEvent]  # before, after the tower, and at the end

    def answers(self) -> list[Answer]:
        """The one place that waits for the device."""
        self.marks[-1].wait()
        distances, rows, in_int8 = self.results.arrays
        answers: list[Answer] = []
        for op in self.ops:
            if isinstance(op, Compare):
                answers.append(distances[: len(op.first)])
                distances = distances[len(op.first) :]
            else:
                answers.append(Fetched(rows[: len(op.index)], in_int8[: len(op.in_int8)]))
                rows, in_int8 = rows[len(op.index) :], in_int8[len(op.in_int8) :]
        return answers

    def seconds(self) -> tuple[float, float]:
        """Spent on the tower and on the operations. Call it after `answers`."""
        return self.marks[1].seconds_since(self.marks[0]), self.marks[2].seconds_since(self.marks[1])


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


class Encoder:
    """The tower on its device, with the memory that cameras have there. Use it from the thread that made it."""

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
        self._grids: WeakValueDictionary[tuple[int, int], Grid] = WeakValueDictionary()
        self.runner = choose_runner(self.tower)
        row_dtype = precision.row_dtype(dtype, checkpoint.dtype)
        self.memory = DeviceMemory(self.device, self.family.width, row_dtype, self.precision.cache, cache_bytes)
        self._warm_up()
        self.memory.open_budget()
        self._decoder_bytes = decoder_bytes(self.device)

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
        spare = np.array([SPARE_ROW])
        self.submit([update], [Compare(spare, spare), Fetch(spare, spare)]).answers()

    def describe(self) -> Loaded:
        return Loaded(
            self.checkpoint.name,
            self.checkpoint.revision,
            self.family,
            str(self.device),
            self.precision.name,
            str(self.memory.rows.storage.dtype).removeprefix("torch."),
            torch.get_num_threads(),
            self.device.index,
            self._decoder_bytes,
        )

    def track(self, shape: tuple[int, int], reuse: bool = True) -> Track:
        """`shape` is in cells. Call `release` when done with it."""
        grid = self._grids.get(shape) or self._grids.setdefault(shape, self.tower.grid(*shape))
        track = Track(grid)
        if reuse:
            self.give_cache(track)
        return track

    def give_cache(self, track: Track) -> None:
        """If the budget has room. The track's next step must be whole."""
        track.cache = self.memory.take_cache(self.tower.cache_shape(track.grid))

    def release(self, track: Track) -> None:
        if track.cache:
            self.memory.caches.give_back(track.cache)

    def _job(self, update: Update) -> CellJob:
        track, caches = update.track, self.memory.caches
        if track.cache is None or track.cache.evicted:
            return CellJob(track.grid, update.picture, update.cells, caches.scratch(self.tower.cache_shape(track.grid)))
        if len(update.cells) < track.grid.cells:
            caches.note_reuse(track.cache)
        return CellJob(track.grid, update.picture, update.cells, track.cache.tensor)

    def _targets(self, layout: BatchLayout, tables: Sequence[Rows]) -> np.ndarray:
        """The place in the pool for each row that the tower gives."""
        per_cell = self.tower.per_cell
        targets = np.full(layout.patches // per_cell, SPARE_ROW)
        for job, start, rows in zip(layout.jobs, layout.starts, tables, strict=True):
            targets[start // per_cell :][: len(job.cells)] = rows.index[job.cells]
        return targets

    def _pack(self, layout: BatchLayout, tables: Sequence[np.ndarray]) -> TransferBuffer:
        """Pixels, patches, and then the `tables`. Padding's pixels stay unset: nothing reads what comes of them."""
        per_cell, values = self.tower.per_cell, self.tower.patch_values
        sections: list[Section] = [((layout.patches, values), torch.uint8), ((layout.patches, COLUMNS), torch.int32)]
        parcel = TransferBuffer([*sections, *((table.shape, torch.int64) for table in tables)], self.device)
        pixels, patches, *copies = parcel.arrays
        by_cell, patches[:] = pixels.reshape(-1, per_cell, values), -1
        for job, start in zip(layout.jobs, layout.starts, strict=True):
            own = by_cell[start // per_cell :][: len(job.cells)]
            np.take(job.picture, job.cells, axis=0, out=own, mode="clip")  # "raise" would copy twice
            patches[start : start + len(job.patches)] = job.patches
        for copy, table in zip(copies, tables, strict=True):
            copy[:] = table
        return parcel

    @torch.inference_mode()
    def submit(self, updates: Sequence[Update], ops: Sequence[Op] = ()) -> Submitted:
        """Does not wait for a GPU. The pictures are not needed afterwards, and each track has its new rows."""
        jobs, pool, storage = [self._job(update) for update in updates], self.memory.rows, self.memory.rows.storage
        layout = self.runner.lay_out(jobs) if jobs else BatchLayout([], [], 0, _joined([]))
        pool.reserve(sum(len(job.cells) for job in jobs))
        tables = [pool.renewed(update.track.rows, update.cells) for update in updates]
        compares = [op for op in ops if isinstance(op, Compare)]
        fetches = [op for op in ops if isinstance(op, Fetch)]
        places = [
            self._targets(layout, tables),
            _joined([op.first for op in compares]),
            _joined([op.second for op in compares]),
            _joined([op.index for op in fetches]),
            _joined([op.in_int8 for op in fetches]),
        ]
        parcel = self._pack(layout, [layout.tables, *map(storage.locate, places)])
        pixels, patches, runner_tables, *located = parcel.tensors
        targets, first, second, fetched, quantised = map(Selection, places, located)
        sections: list[Section] = [
            (first.places.shape, torch.float32),
            ((len(fetched.places), storage.row_bytes), torch.uint8),
            ((len(quantised.places), int8_row(storage.width).itemsize), torch.uint8),
        ]
        results = TransferBuffer(sections, self.device)

        began = DeviceEvent(self.device)
        parcel.upload()
        if jobs:
            storage.write(targets, self.runner(layout, pixels, patches, runner_tables))
        encoded = DeviceEvent(self.device)
        distances, rows, in_int8 = results.tensors
        if len(distances):
            storage.distances(first, second, out=distances)
        if len(rows):
            storage.read(fetched, out=rows.view(storage.dtype))
        if len(in_int8):
            gathered = torch.empty(len(in_int8), storage.width, dtype=storage.dtype, device=self.device)
            storage.read(quantised, out=gathered)
            quantise_rows(gathered, block_size(storage.width), out=in_int8)
        results.download()
        for update, table in zip(updates, tables, strict=True):
            update.track.rows = table
        return Submitted(ops, results, (began, encoded, DeviceEvent(self.device)))
