"""Scales and masks a camera's changed steps into shared memory, in the order in which the tower reads pixels."""

import numpy as np

from stillskip.models import Family
from stillskip.models.cells import write_cells
from stillskip.pipeline.ingest.compiled.library import library
from stillskip.pipeline.ingest.compiled.scaler import CellScaler, can_scale_cells, layout_of
from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.pipeline.ingest.queue import QueuedStep
from stillskip.regions import Region, black_out


class CellWriter:
    """The writer of one run's pictures into shared memory.

    Only a step's chosen cells are scaled: the others are copied from the picture before it. So the device always has a
    whole picture, and one that is the same whether or not the C scaler can be used.
    """

    def __init__(self, family: Family) -> None:
        self._family, self._whole_scaler = family, Scaler(family.resample)
        self._cell_scaler: CellScaler | None = None
        self._epoch = 0
        self._layout: tuple[object, ...] = ()
        self._last: np.ndarray | None = None
        self._last_privacy: set[Region] = set()

    def _cell_scaler_for(self, picture: Picture) -> CellScaler | None:
        if (layout := layout_of(picture)) != self._layout:
            self._layout, self._cell_scaler = layout, None
            if (compiled := library()) and can_scale_cells(picture):
                self._cell_scaler = CellScaler(compiled, picture, self._whole_scaler.flags, self._family.cell)
        return self._cell_scaler

    def _pixels(self, picture: Picture, cells: np.ndarray, privacy: list[Region]) -> np.ndarray:
        if cells.all() or (scaler := self._cell_scaler_for(picture)) is None:
            return self._whole_scaler.pixels(picture, privacy)
        pixels = scaler.rgb(picture, cells)
        black_out(pixels, privacy)
        return pixels

    def write(self, step: QueuedStep, privacy: set[Region], out: np.ndarray) -> None:
        """The `out` of the call before must still hold its picture."""
        assert step.change is not None
        cells = step.change.recompute
        if (epoch := step.stamps[0].epoch) != self._epoch:  # it may be another stream
            self._epoch, self._layout, self._last = epoch, (), None
        may_encode_any = step.change.drift or not self._family.has_cache
        if self._last is None or privacy != self._last_privacy or may_encode_any:
            cells = np.ones_like(cells)
        frames = [self._pixels(picture, cells, list(privacy)) for picture in step.pictures]
        if cells.all():
            write_cells(frames, self._family, out)
        else:
            out[:] = self._last
            write_cells(frames, self._family, out, cells)
        self._last, self._last_privacy = out, privacy
