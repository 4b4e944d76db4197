"""Puts a batch on the device: one upload, the tower, every camera's operations, and one copy back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch
from stillskip_kernels.chunks import Selection
from stillskip_kernels.quantise import quantise_rows

from stillskip.models import Checkpoint, family_of, precision
from stillskip.models.calibration import load_tower
from stillskip.models.cells import cell_shape
from stillskip.models.tower import COLUMNS, Grid, Tower
from stillskip.pipeline.device.batch import BatchLayout, CellJob
from stillskip.pipeline.device.caches import Cache
from stillskip.pipeline.device.memory import DeviceMemory, decoder_bytes
from stillskip.pipeline.device.ops import Answer, Compare, Fetch, Fetched, Op
from stillskip.pipeline.device.patches import PatchLedger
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
    # For a family that works by the patch:
    outputs: Rows | None = None  # a place for each patch, which is written over
    ledger: PatchLedger | None = None

    @property
    def cached(self) -> bool:
        return self.cache is not None and not self.cache.evicted


@dataclass(frozen=True)
class Update:
    """A camera's new picture, and the cells of it to encode."""

    track: Track
    picture: np.ndarray  # uint8 [cells, patches in a cell, values in a patch]
    cells: np.ndarray  # their numbers
    patches: np.ndarray | None = None  # bool [cells, patches in a cell], if not all of those cells' patches
    drift: float = 0.0  # of the scene since the track's last update

    @property
    def recomputed(self) -> int:
        """In cells' worth of patches."""
        if self.patches is None:
            return len(self.cells)
        return math.ceil(np.count_nonzero(self.patches) / self.patches.shape[1])


@dataclass(frozen=True)
class Submitted:
    """A batch that the device may still be working on."""

    ops: Sequence[Op]
    results: TransferBuffer
    marks: tuple[DeviceEvent, DeviceEvent, DeviceEvent]  # before, after the tower, and at the end
    weighed: Sequence[tuple[PatchLedger, np.ndarray, int]] = ()  # each job's patches, and where they start

    def answers(self) -> list[Answer]:
        """The one place that waits for the device."""
        self.marks[-1].wait()
        distances, rows, in_int8, lengths = self.results.arrays
        for ledger, numbers, start in self.weighed:
            ledger.note_outputs(numbers, lengths[start : start + len(numbers)])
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


def _spread(places: Sequence[np.ndarray], layout: BatchLayout, patches_each: int) -> np.ndarray:
    """Each job's places, where its patches lie in the batch. Padding and register tokens get the spare one."""
    spread = np.full(layout.patches // patches_each, SPARE_ROW)
    for own, start in zip(places, layout.starts, strict=True):
        spread[start // patches_each :][: len(own)] = own
    return spread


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
        self.tower = load_tower(checkpoint, self.family, self.precision)
        self._grids: WeakValueDictionary[tuple[int, int], Grid] = WeakValueDictionary()
        self.runner = choose_runner(self.tower)
        row_dtype = precision.row_dtype(dtype, checkpoint.dtype)
        self.memory = DeviceMemory(self.tower, row_dtype, cache_bytes)
        self._warm_up()
        self.memory.open_budget()
        self._decoder_bytes = decoder_bytes(self.device)

    def _warm_up(self) -> None:
        """A GPU runs a dense step, so that it holds what one needs. A CPU keeps nothing, and one cell proves it."""
        family = self.family
        is_dense = self.device.type == "cuda" or not family.has_cache
        width, height = family.frame_size(512, 512, 2, None) if is_dense else (family.cell,) * 2
        track = self.track((height // family.cell, width // family.cell))
        update = Update(track, np.zeros(cell_shape(family, (width, height)), np.uint8), np.arange(track.grid.cells))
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
        track = Track(grid, ledger=PatchLedger(grid.cells, self.tower.per_cell) if self.family.by_patch else None)
        if reuse and self.family.has_cache:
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
        if update.recomputed < track.grid.cells:
            caches.note_reuse(track.cache)
        return CellJob(track.grid, update.picture, update.cells, track.cache.tensor, update.patches)

    def _targets(self, layout: BatchLayout, tables: Sequence[Rows]) -> np.ndarray:
        """The place in the pool for each row that is made."""
        places = [rows.index[job.cells] for job, rows in zip(layout.jobs, tables, strict=True)]
        return _joined(places) if self.family.by_patch else _spread(places, layout, self.tower.per_cell)

    def _output_places(self, layout: BatchLayout, tracks: Sequence[Track]) -> list[np.ndarray]:
        """Where the batch's outputs go in their pool, and where those of its whole cells are then found."""
        pool, written, read = self.memory.outputs, [], []
        if pool is None:
            return [_joined([])] * 2
        for job, track in zip(layout.jobs, tracks, strict=True):
            if track.outputs is None:
                pool.reserve(track.grid.slots)
                track.outputs = pool.renewed(None, np.arange(track.grid.slots))
            written.append(track.outputs.index[job.numbers])
            read.append(track.outputs.index.reshape(-1, self.tower.per_cell)[job.cells].ravel())
        return [_spread(written, layout, 1), _joined(read)]

    def _rows_from(self, outputs: torch.Tensor, written: Selection, read: Selection) -> torch.Tensor:
        assert self.memory.outputs is not None and isinstance(self.tower, Tower)
        storage = self.memory.outputs.storage
        storage.write(written, outputs)
        cells = torch.empty(len(read.places), storage.width, dtype=storage.dtype, device=self.device)
        storage.read(read, out=cells)
        return self.tower.rows_from(cells)

    def _pack(self, layout: BatchLayout, tables: Sequence[np.ndarray]) -> TransferBuffer:
        """Pixels, patches, and then the `tables`. Padding's pixels stay unset: nothing reads what comes of them."""
        values = self.tower.patch_values
        sections: list[Section] = [((layout.patches, values), torch.uint8), ((layout.patches, COLUMNS), torch.int32)]
        parcel = TransferBuffer([*sections, *((table.shape, torch.int64) for table in tables)], self.device)
        pixels, patches, *copies = parcel.arrays
        patches[:] = -1
        for job, start in zip(layout.jobs, layout.starts, strict=True):
            by_patch, own = job.picture.reshape(-1, values), pixels[start : start + len(job.numbers)]
            np.take(by_patch, job.numbers, axis=0, out=own, mode="clip")  # "raise" would copy twice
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
        tracks = [update.track for update in updates]
        output_places, output_storage = self._output_places(layout, tracks), (self.memory.outputs or pool).storage
        located_here = [*map(storage.locate, places), *map(output_storage.locate, output_places)]
        parcel = self._pack(layout, [layout.tables, *located_here])
        pixels, patches, runner_tables, *located = parcel.tensors
        targets, first, second, fetched, quantised, written, read = map(Selection, places + output_places, located)
        sections: list[Section] = [
            (first.places.shape, torch.float32),
            ((len(fetched.places), storage.row_bytes), torch.uint8),
            ((len(quantised.places), int8_row(storage.width).itemsize), torch.uint8),
            (written.places.shape, torch.float32),
        ]
        results = TransferBuffer(sections, self.device)

        began = DeviceEvent(self.device)
        parcel.upload()
        distances, rows, in_int8, lengths = results.tensors
        if jobs:
            made = self.runner(layout, pixels, patches, runner_tables)
            if self.family.by_patch:
                lengths.copy_(torch.linalg.vector_norm(made, dim=1, dtype=torch.float32))
                made = self._rows_from(made, written, read)
            storage.write(targets, made)
        encoded = DeviceEvent(self.device)
        if len(distances):
            storage.distances(first, second, out=distances)
        if len(rows):
            storage.read(fetched, out=rows.view(storage.dtype))
        if len(in_int8):
            gathered = torch.empty(len(in_int8), storage.width, dtype=storage.dtype, device=self.device)
            storage.read(quantised, out=gathered)
            quantise_rows(gathered, block_size(storage.width), out=in_int8)
        results.download()
        weighed = []
        for update, table, job, start in zip(updates, tables, jobs, layout.starts, strict=True):
            update.track.rows = table
            if ledger := update.track.ledger:
                ledger.note_step(job.numbers, update.drift)
                weighed.append((ledger, job.numbers, start))
        return Submitted(ops, results, (began, encoded, DeviceEvent(self.device)), weighed)
