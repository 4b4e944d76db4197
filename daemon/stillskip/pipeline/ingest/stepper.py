"""Groups a camera's sampled frames into steps, finds what changed in each, and queues it."""

import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from stillskip.config import Camera, Trait, settings_with
from stillskip.errors import CameraUnfit
from stillskip.models import Family
from stillskip.models.budget import check_clip_size
from stillskip.pipeline.ingest.blindness import Blindness
from stillskip.pipeline.ingest.detection import motion_for
from stillskip.pipeline.ingest.motion.steadiness import Steadiness
from stillskip.pipeline.ingest.picture import Picture
from stillskip.pipeline.ingest.queue import QueuedStep, StepQueue
from stillskip.pipeline.ingest.snapshots import SnapshotSelector
from stillskip.pipeline.messages import CellChange, Loaded, Rules, Stamp, View
from stillskip.pipeline.usage import UsageLog
from stillskip.records import DTYPES, Event, Geometry, Offline

_RESETTING_SETTINGS = settings_with(Trait.RESETS_DETECTOR, Camera)
# Of the cells. A codec makes a few of them change around every keyframe, and the scene is quiet all the same.
_FLICKER_SHARE = 0.125


class Comparison:
    """What a camera's steps are compared with, until the epoch, the geometry or a resetting setting changes."""

    def __init__(self, camera: Camera, family: Family, size: tuple[int, int], epoch: int, geometry: Geometry) -> None:
        self._camera, self._epoch, self.geometry = camera, epoch, geometry
        self.shape = size[1] // family.cell, size[0] // family.cell
        self._motion = motion_for(camera, family, size)
        self._examined: Picture | None = None
        self._steadiness = Steadiness(self.shape)
        self.steady = False  # the last step only carried on the movement before it
        # Cameras that started together would otherwise all refresh in the same second.
        self._stagger = 1 - zlib.crc32(camera.name.encode()) % 256 / 1024 if camera.live else 1

    def serves(self, camera: Camera, epoch: int) -> bool:
        alike = camera is self._camera or all(
            getattr(camera, key) == getattr(self._camera, key) for key in _RESETTING_SETTINGS
        )
        return alike and epoch == self._epoch

    @property
    def dynamic(self) -> np.ndarray:
        return self._motion.dynamic

    def differ(self, earlier: Picture, later: Picture) -> bool:
        return self._motion.differ(earlier, later)

    def examine(self, pictures: Sequence[Picture], pts: float, camera: Camera) -> CellChange | None:
        """Takes the pictures as the next step."""
        if all(picture is self._examined for picture in pictures):  # a keyframe that stands in
            return None
        self._examined = pictures[-1]
        change = self._motion.examine(pictures, pts, camera.max_stale * self._stagger, camera.reuse)
        self.steady = camera.live and self._steadiness.is_steady(self._motion.moved, pts)
        return change


class Stepper:
    """The `Sink` of a running camera."""

    def __init__(
        self,
        camera: Camera,
        model: Loaded,
        queue: StepQueue,
        usage: UsageLog,
        permit: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.camera = camera  # replaced when settings change
        self.permit = permit
        self.quiet_s = 0.0
        self.latest: Picture | None = None
        self.view: View | None = None
        self.snapshots: SnapshotSelector | None = None
        self.on_step: Callable[[], None] = lambda: None
        self._model, self._queue, self._usage = model, queue, usage
        self._comparison: Comparison | None = None
        self._blindness = Blindness()
        self._pictures: list[Picture] = []
        self._stamps: list[Stamp] = []
        self._epoch, self._changed_pts, self._late = 0, 0.0, False

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        family, camera = self._model.family, self.camera
        size = family.frame_size(width, height, camera.steps * family.frames_per_step, camera.max_pixels)
        if problem := check_clip_size(family, *size, camera.steps, DTYPES[self._model.row_dtype].itemsize):
            raise CameraUnfit(problem)
        return size

    def wait_for_room(self) -> None:
        self._queue.wait_for_room()

    def differ(self, earlier: Picture, later: Picture) -> bool:
        if self._comparison is None or not self._comparison.serves(self.camera, self._epoch):
            return True
        return self._comparison.differ(earlier, later)

    def put(self, picture: Picture, stamp: Stamp, late: bool) -> None:
        self._usage.count(frames=1, frames_undecoded=int(not stamp.seen))
        if stamp.epoch != self._epoch:
            self._queue_step()
        self._epoch, self._late, self.latest = stamp.epoch, late, picture
        self._pictures.append(picture)
        self._stamps.append(stamp)
        if len(self._pictures) == self._model.family.frames_per_step:
            self._queue_step()

    def announce(self, event: Event) -> None:
        self._queue_step()
        self._queue.announce(event)

    def close(self, last: Offline | None) -> None:
        self._queue_step()
        self._queue.close(last)

    def _queue_step(self) -> None:
        if not self._pictures:
            return
        pictures, stamps, camera = tuple(self._pictures), tuple(self._stamps), self.camera
        self._pictures, self._stamps = [], []
        pts, started = stamps[0].pts, time.thread_time()
        geometry, comparison = pictures[0].geometry(camera), self._comparison
        if comparison is None or not comparison.serves(camera, self._epoch) or comparison.geometry != geometry:
            comparison = Comparison(camera, self._model.family, pictures[0].size, self._epoch, geometry)
        self._comparison = comparison
        shape = self._comparison.shape
        if self._model.reuses:
            change = self._comparison.examine(pictures, pts, camera)
            self._usage.spend("detect", time.thread_time() - started)
        else:
            change = CellChange(np.ones(shape, bool), np.ones(shape, bool), fresh=True)
        if change is None:
            self._usage.count(frames_idle=len(pictures))
        if change and change.changed.mean() > _FLICKER_SHARE:
            self._changed_pts = pts
        self.quiet_s = pts - self._changed_pts
        if camera.live:
            blind = self._blindness.examine(pictures[-1], change, camera.privacy, stamps[-1].seen, time.monotonic())
            stamps = (replace(stamps[0], blind=blind), *stamps[1:]) if blind else stamps
        pruning = camera.steps, camera.mode, camera.ratio, camera.adaptive_threshold
        rules = Rules(*pruning, camera.reuse, camera.max_error, comparison.geometry.text, camera.priority)
        if self.snapshots:
            self.snapshots.step(stamps[0].time_ns, pictures[-1], change, camera)
        steady_since = pts if change and comparison.steady else None
        step = QueuedStep(stamps, rules, change, pictures if change else (), camera.privacy, steady_since)
        self._queue.put(step, self._late)
        recomputed = change.recompute if change else np.zeros(shape, bool)
        shown = pictures[-1].shown_size, recomputed, self._comparison.dynamic
        self.view = View(pts, *shown, blind=stamps[0].blind, time_ns=stamps[-1].time_ns)
        self.on_step()
