"""One camera's change detector and background model, in C. The reference is `detection.ReferenceMotion`."""

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np

from stillskip.config import Camera
from stillskip.models import Family
from stillskip.pipeline.ingest.compiled.library import address
from stillskip.pipeline.ingest.motion.samples import SAMPLE
from stillskip.pipeline.ingest.motion.thumbnails import SIDE
from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.pipeline.messages import CellChange
from stillskip.regions import outside

_ANY_CHOSEN, _FRESH, _ANY_DYNAMIC = 1, 2, 4


class CompiledMotion:
    """A `Motion`. One thread may use it at a time."""

    def __init__(self, library: ctypes.CDLL, camera: Camera, family: Family, size: tuple[int, int]) -> None:
        self._library, self._frames, self._scaler = library, family.frames_per_step, Scaler("area")
        self._size = size[0] // SAMPLE, size[1] // SAMPLE
        self._shown = outside(camera.privacy, *self._size, margin=1) if camera.privacy else None
        self._known: weakref.WeakKeyDictionary[Picture, np.ndarray] = weakref.WeakKeyDictionary()
        self.dynamic = np.zeros((size[1] // family.cell, size[0] // family.cell), bool)
        self.moved, across = self.dynamic.copy(), family.merge if family.by_patch else 1
        self._patches_shape = self.dynamic.size, across * across
        unwatched = camera.ignore + camera.privacy
        samples, spots = outside(unwatched, *self._size, margin=1), outside(unwatched, SIDE, SIDE, margin=1)
        grid = *self.dynamic.shape, family.cell // SAMPLE, across, self._frames
        self._state = ctypes.c_void_p(library.new_motion(*grid, camera.background, address(samples), address(spots)))
        if not self._state:
            raise MemoryError("there is no memory for a camera's change detector")
        weakref.finalize(self, library.free_motion, self._state).atexit = False  # its thread may still run then

    def _frame_samples(self, picture: Picture) -> np.ndarray:
        if picture not in self._known:
            planes = self._scaler.planar_rgb(picture.frame, self._size, picture.orientation)
            self._known[picture] = planes if self._shown is None else planes * self._shown
        return self._known[picture]

    def _samples(self, pictures: Sequence[Picture]) -> np.ndarray:
        """uint8 `[frames, 3, H, W]`, for C to overwrite. An odd frame out is repeated."""
        frames = [self._frame_samples(picture) for picture in pictures]
        return np.array(frames + frames[-1:] * (self._frames - len(frames)), order="C")

    def differ(self, earlier: Picture, later: Picture) -> bool:
        first, second = self._samples([earlier]), self._samples([later])
        return bool(self._library.differ(self._state, address(first), address(second)))

    def examine(self, pictures: Sequence[Picture], pts: float, max_age_s: float, reuse: bool) -> CellChange | None:
        samples, masks = self._samples(pictures), np.empty((5, *self.dynamic.shape), bool)
        patches, drift = np.empty(self._patches_shape, bool), ctypes.c_double()
        step = address(samples), len(pictures), ctypes.c_double(pts), ctypes.c_double(max_age_s), reuse
        found = self._library.examine(self._state, *step, address(masks), address(patches), ctypes.byref(drift))
        recompute, changed, self.moved, patient, self.dynamic = masks
        if not found & _ANY_CHOSEN:
            return None
        flags = bool(found & _FRESH), bool(found & _ANY_DYNAMIC)
        on_credit = (patches, drift.value, patient) if drift.value else ()
        return CellChange(recompute, changed, *flags, *on_credit)
