"""Groups a camera's sampled frames into steps, finds what changed in each, and queues it."""

import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from stillskip.config import Camera
from stillskip.errors import CameraUnfit
from stillskip.ingest.album import Album
from stillskip.ingest.background import Background, Verdict
from stillskip.ingest.detector import Detector
from stillskip.ingest.picture import Picture
from stillskip.ingest.queue import QueuedStep, StepQueue
from stillskip.ingest.samples import Sampler, Samples
from stillskip.ingest.thumbnails import SIDE, CellMap, thumbnail
from stillskip.messages.device import Loaded
from stillskip.messages.ingest import View
from stillskip.messages.steps import Change, Rules, Stamp
from stillskip.models import Family
from stillskip.models.budget import check_clip_size
from stillskip.records.events import Event, Offline
from stillskip.records.record import DTYPES
from stillskip.regions import outside
from stillskip.usage import UsageLog

# Every cached row has attended to what a new privacy region hides, so a change to one of these starts afresh.
_FRESH_AFTER = ("privacy", "ignore", "reuse", "mode", "background")
# Of the cells. A codec makes a few of them change around every keyframe, and the scene is quiet all the same.
_FLICKER_SHARE = 0.125


class Comparison:
    """What a camera's steps are compared with. It lasts for an epoch, or until a setting in `_FRESH_AFTER` changes."""

    def __init__(self, camera: Camera, family: Family, size: tuple[int, int], epoch: int) -> None:
        self._camera, self._epoch, self._frames = camera, epoch, family.frames_per_step
        self.shape = size[1] // family.cell, size[0] // family.cell
        self._sampler = Sampler(size, family.cell, camera.privacy)
        unwatched = camera.ignore + camera.privacy
        self._cells, self._watched_spots = CellMap(*self.shape), outside(unwatched, SIDE, SIDE, margin=1)
        self._background: Background | None = None
        self._unknown = Verdict(*np.zeros((2, self._cells.count), bool))
        self._detector = Detector(*self.shape, 3 * family.frames_per_step, self._sampler.outside(unwatched))
        self._examined: Picture | None = None
        # Cameras that started together would otherwise all refresh in the same second.
        self._stagger = 1 - zlib.crc32(camera.name.encode()) % 256 / 1024 if camera.live else 1

    def serves(self, camera: Camera, epoch: int) -> bool:
        alike = camera is self._camera or all(
            getattr(camera, key) == getattr(self._camera, key) for key in _FRESH_AFTER
        )
        return alike and epoch == self._epoch

    def _samples(self, pictures: Sequence[Picture]) -> Samples:
        frames = [self._sampler(picture) for picture in pictures]
        frames += frames[-1:] * (self._frames - len(frames))  # an odd frame out is repeated
        return Samples.joined(frames)

    @property
    def restless(self) -> np.ndarray:
        return (self._background or self._unknown).restless.reshape(self.shape)

    def _thumbnail(self, picture: Picture) -> np.ndarray:
        return thumbnail(self._sampler(picture).values, self.shape[0])

    def _judge(self, pictures: Sequence[Picture], pts: float) -> Verdict:
        if not self._camera.background:
            return self._unknown
        thumbnails = [self._thumbnail(picture) for picture in pictures]
        if verdict := self._background and self._background.judge(thumbnails, pts):
            return verdict
        self._background = Background(self._cells, self._watched_spots, thumbnails[-1], pts)
        return self._unknown

    def differ(self, earlier: Picture, later: Picture) -> bool:
        verdict = self._background.peek(self._thumbnail(later)) if self._background else self._unknown
        return self._detector.keyframes_differ(self._samples([earlier]), self._samples([later]), verdict)

    def examine(self, pictures: Sequence[Picture], pts: float, camera: Camera) -> Change | None:
        """Takes the pictures as the next step."""
        if all(picture is self._examined for picture in pictures):  # a keyframe that stands in
            return None
        self._examined = pictures[-1]
        fresh = self._detector.fresh
        verdict = self._judge(pictures, pts)
        choice = self._detector.choose(self._samples(pictures), pts, camera.max_stale * self._stagger, verdict)
        if not camera.reuse:
            choice = replace(choice, recompute=np.ones_like(choice.recompute))
        self._detector.commit(choice)
        if not choice.recompute.any():
            return None
        masks = choice.recompute.reshape(self.shape), choice.changed.reshape(self.shape)
        return Change(*masks, fresh, restless=bool(verdict.restless.any()))


class Stepper:
    """The `Sink` of a running camera."""

    def __init__(
        self,
        camera: Camera,
        model: Loaded,
        queue: StepQueue,
        usage: UsageLog,
        turn: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.camera = camera  # replaced when settings change
        self.turn = turn
        self.quiet_s = 0.0
        self.latest: Picture | None = None
        self.view: View | None = None
        self.album: Album | None = None
        self.on_step: Callable[[], None] = lambda: None
        self._model, self._queue, self._usage = model, queue, usage
        self._comparison: Comparison | None = None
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

    def close(self, last: Offline) -> None:
        self._queue_step()
        self._queue.close(last)

    def _queue_step(self) -> None:
        if not self._pictures:
            return
        pictures, stamps, camera = tuple(self._pictures), tuple(self._stamps), self.camera
        self._pictures, self._stamps = [], []
        pts, started = stamps[0].pts, time.thread_time()
        if self._comparison is None or not self._comparison.serves(camera, self._epoch):
            self._comparison = Comparison(camera, self._model.family, pictures[0].size, self._epoch)
        shape = self._comparison.shape
        if self._model.reuses:
            change = self._comparison.examine(pictures, pts, camera)
            self._usage.spend("detect", time.thread_time() - started)
        else:
            change = Change(np.ones(shape, bool), np.ones(shape, bool), fresh=True)
        if change is None:
            self._usage.count(frames_idle=len(pictures))
        if change and change.changed.mean() > _FLICKER_SHARE:
            self._changed_pts = pts
        self.quiet_s = pts - self._changed_pts
        rules = Rules(camera.steps, camera.mode, camera.ratio, camera.adaptive_threshold, camera.reuse)
        if self.album:
            self.album.step(stamps[0].time_ns, pictures[-1], change, camera)
        self._queue.put(QueuedStep(stamps, rules, change, pictures if change else (), camera.privacy), self._late)
        recomputed = change.recompute if change else np.zeros(shape, bool)
        self.view = View(pts, pictures[-1].shown_size, recomputed, self._comparison.restless)
        self.on_step()
