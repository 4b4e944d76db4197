"""Finds the cells of a camera's steps that must be encoded again: the change detector with its background model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from stillskip.config import Camera
from stillskip.models import Family
from stillskip.pipeline.ingest.compiled.library import library
from stillskip.pipeline.ingest.compiled.motion import CompiledMotion
from stillskip.pipeline.ingest.motion.background import BackgroundFilter, Verdict
from stillskip.pipeline.ingest.motion.detector import Detector
from stillskip.pipeline.ingest.motion.samples import Sampler, Samples
from stillskip.pipeline.ingest.motion.thumbnails import SIDE, CellMap, thumbnail
from stillskip.pipeline.ingest.picture import Picture
from stillskip.pipeline.messages import CellChange
from stillskip.regions import outside


class Motion(Protocol):
    """One camera's change detection, for as long as its picture's size and its regions stay the same."""

    @property
    def dynamic(self) -> np.ndarray:
        """Bool `[h, w]`: the cells with learned movement."""

    @property
    def moved(self) -> np.ndarray:
        """Likewise: those whose own pixels or exposure changed in the last step."""

    def differ(self, earlier: Picture, later: Picture) -> bool:
        """Whether two keyframes do, by more than noise."""

    def examine(self, pictures: Sequence[Picture], pts: float, max_age_s: float, reuse: bool) -> CellChange | None:
        """Takes the pictures as the next step. Without `reuse`, every cell is recomputed."""


class ReferenceMotion:
    """A `Motion` in numpy. It runs where there is no C compiler, and the C is tested against it."""

    def __init__(self, camera: Camera, family: Family, size: tuple[int, int]) -> None:
        self._learns, self._frames = camera.background, family.frames_per_step
        self._shape = size[1] // family.cell, size[0] // family.cell
        self._sampler = Sampler(size, family.cell, camera.privacy)
        unwatched = camera.ignore + camera.privacy
        self._cells, self._watched_spots = CellMap(*self._shape), outside(unwatched, SIDE, SIDE, margin=1)
        self._background: BackgroundFilter | None = None
        self._unknown = Verdict(*np.zeros((2, self._cells.count), bool))
        watched, across = self._sampler.outside(unwatched), family.merge if family.by_patch else 1
        self._detector = Detector(*self._shape, 3 * family.frames_per_step, watched, across)
        self.moved = np.zeros(self._shape, bool)

    def _samples(self, pictures: Sequence[Picture]) -> Samples:
        frames = [self._sampler(picture) for picture in pictures]
        frames += frames[-1:] * (self._frames - len(frames))  # an odd frame out is repeated
        return Samples.joined(frames)

    @property
    def dynamic(self) -> np.ndarray:
        return (self._background or self._unknown).dynamic.reshape(self._shape)

    def _thumbnail(self, picture: Picture) -> np.ndarray:
        return thumbnail(self._sampler(picture).values, self._shape[0])

    def _judge(self, pictures: Sequence[Picture], pts: float) -> Verdict:
        if not self._learns:
            return self._unknown
        thumbnails = [self._thumbnail(picture) for picture in pictures]
        if verdict := self._background and self._background.judge(thumbnails, pts):
            return verdict
        self._background = BackgroundFilter(self._cells, self._watched_spots, thumbnails[-1], pts)
        return self._unknown

    def differ(self, earlier: Picture, later: Picture) -> bool:
        verdict = self._background.peek(self._thumbnail(later)) if self._background else self._unknown
        return self._detector.keyframes_differ(self._samples([earlier]), self._samples([later]), verdict)

    def examine(self, pictures: Sequence[Picture], pts: float, max_age_s: float, reuse: bool) -> CellChange | None:
        fresh = self._detector.fresh
        verdict = self._judge(pictures, pts)
        choice = self._detector.choose(self._samples(pictures), pts, max_age_s, verdict, reuse)
        self._detector.commit(choice)
        self.moved = choice.moved.reshape(self._shape)
        if not choice.recompute.any():
            return None
        masks = choice.recompute.reshape(self._shape), choice.changed.reshape(self._shape)
        on_credit = (choice.patches, choice.drift, choice.patient.reshape(self._shape)) if choice.drift else ()
        return CellChange(*masks, fresh, bool(verdict.dynamic.any()), *on_credit)


def motion_for(camera: Camera, family: Family, size: tuple[int, int]) -> Motion:
    """`size` is the tower's."""
    compiled = library()
    return CompiledMotion(compiled, camera, family, size) if compiled else ReferenceMotion(camera, family, size)
