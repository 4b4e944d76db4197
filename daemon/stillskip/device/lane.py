"""One camera's way through the engine: from its inbox, over its track and clip builder, to its outlet."""

import threading
import time
import zlib
from typing import Protocol, cast

import numpy as np
import structlog
import torch

from stillskip.config import Camera
from stillskip.device import clips as builder
from stillskip.device.encoder import Encoder, Plan, Request, Track
from stillskip.device.inbox import Inbox, Loss, Step
from stillskip.errors import SourceError
from stillskip.health import CameraHealth, View
from stillskip.media import Event, black_out
from stillskip.models.budget import check_clip_size
from stillskip.records.hashing import record_hash
from stillskip.records.meta import Meta
from stillskip.records.record import Record
from stillskip.units import NS

log = structlog.get_logger()


class Outlet(Protocol):
    """Where records and events go. Neither call may block."""

    def publish(self, record: Record) -> None: ...

    def announce(self, event: Event) -> None: ...

    @property
    def congested(self) -> bool:
        """A file should wait."""

    def lost_records(self) -> bool:
        """True once after a loss, so that no still record refers to what may be missing."""


class Lane:
    """Only the engine thread calls its methods."""

    def __init__(self, inbox: Inbox, encoder: Encoder, outlet: Outlet, health: CameraHealth) -> None:
        self.inbox, self.outlet, self.health, self._encoder = inbox, outlet, health, encoder
        self.camera: Camera = inbox.camera
        self.done = threading.Event()
        self.plan: Plan | None = None  # for the step in hand
        self.served = 0  # patches, on the scheduler's clock
        self.hurry = False  # shutting down: do not wait for the outlet
        self._step: Step = ()
        self._track: Track | None = None
        self._builder: builder.ClipBuilder | None = None
        self._epoch, self._seq = 0, 0
        self._loss: Loss | None = None
        self._last_full = ""
        # Cameras that started together would otherwise all refresh in the same second.
        self._stagger = 1 - zlib.crc32(self.camera.name.encode()) % 256 / 1024 if self.camera.live else 1

    def next_request(self) -> Request | None:
        """Passes on events until it comes to a step."""
        if not self.camera.live and self.outlet.congested and not self.hurry:
            return None
        while not self._step and (item := self.inbox.take()) is not None:
            if isinstance(item, Loss):
                self._lose(item)
            elif isinstance(item, Event):
                if item.type == "offline":
                    self._end_epoch()
                self.outlet.announce(item)
            else:
                self._step = item
        if self._step:
            return self._request()
        if self.inbox.exhausted:
            self._end_epoch()
            self.done.set()
        return None

    def _request(self) -> Request:
        first, family = self._step[0], self._encoder.family
        if first.stamp.epoch != self._epoch:
            self._end_epoch()
            self._epoch, self._seq = first.stamp.epoch, 0
        self._adopt(self.inbox.camera)
        camera = self.camera
        frames = [frame.pixels for frame in self._step]
        frames += frames[-1:] * (family.frames_per_step - len(frames))  # an odd frame out is repeated
        pixels = np.stack(frames) if len(frames) > 1 else frames[0][None]
        black_out(pixels, camera.privacy)
        if self._track is None:
            height, width = first.pixels.shape[:2]
            if problem := check_clip_size(family, width, height, camera.steps, self._encoder.row_dtype.itemsize):
                raise SourceError(problem)
            self._track = self._encoder.track(width, height, camera.reuse)
            self._track.ignore(camera.ignore)
            if camera.reuse and self._track.cache is None:
                log.warning(
                    "cache_bytes is used up, so this camera's changed steps are encoded whole", camera=camera.name
                )
        return Request(self._track, pixels, first.stamp.pts, camera.max_stale * self._stagger, camera.reuse)

    def _adopt(self, camera: Camera) -> None:
        if camera is self.camera:
            return
        # Every cached row has attended to what a new privacy region hides.
        if any(getattr(camera, key) != getattr(self.camera, key) for key in ("privacy", "ignore", "reuse", "mode")):
            self._flush()
            self._track = self._builder = None
        self.camera = camera

    def finish_step(self) -> None:
        """After `plan` has been encoded."""
        assert self.plan is not None
        track, choice, step = self.plan.track, self.plan.choice, self._step
        shape = (track.grid.rows, track.grid.columns)
        encoded = builder.Step(track.rows, choice.news, tuple(frame.stamp for frame in step))
        self._builder = self._builder or builder.ClipBuilder(shape)
        if self.outlet.lost_records():
            self._builder.forget_base()
        started = time.perf_counter()
        clips = self._builder.add(encoded, self.camera)
        self.plan, self._step = None, ()
        black_out(step[-1].pixels, self.camera.privacy)
        self.health.show(View(step[-1].pixels, choice.cells.reshape(shape), step[-1].source_size, step[0].stamp.pts))
        self.health.count(cells=track.grid.cells, cells_recomputed=int(choice.cells.sum()))
        for clip in clips:
            self._emit(clip)
        self.health.spent("prune", time.perf_counter() - started)

    def forget_step(self, cause: str | None) -> None:
        """The step in hand failed, and may have left the track half updated. Without a cause it is tried again."""
        if cause and self._step:
            self.health.dropped(cause, len(self._step))
            self._lose(Loss.of(cause, self._step))
            self._step = ()
            if self._builder is None or not self._builder.open:
                self._report_loss(after_s=5)
        self.plan = self._track = None

    def _lose(self, loss: Loss) -> None:
        if self._loss and self._loss.cause != loss.cause:
            self._report_loss()
        self._loss = self._loss.joined(loss) if self._loss else loss

    def _report_loss(self, after_s: float = 0) -> None:
        """Losses go out as one event per clip, not one per frame."""
        if self._loss and self._loss.until_ns - self._loss.since_ns >= after_s * NS:
            loss, self._loss = self._loss, None
            log.warning("frames dropped", camera=self.camera.name, cause=loss.cause, frames=loss.frames)
            self.outlet.announce(Event("gap", vars(loss) | {"epoch": self._epoch}))

    def _flush(self) -> None:
        for clip in self._builder.flush(self.camera) if self._builder else []:
            self._emit(clip)
        self._report_loss()

    def _end_epoch(self) -> None:
        self._flush()
        self._track = self._builder = None

    def _emit(self, clip: builder.Clip) -> None:
        self._report_loss()
        seq, self._seq = self._seq, self._seq + 1
        try:
            rows, meta = clip.prune()
        except (ValueError, torch.OutOfMemoryError) as error:
            self._drop_clip(clip, seq, error)
            return
        family, checkpoint = self._encoder.family, self._encoder.checkpoint
        steps, height, width = meta["grid"]
        meta |= {
            "camera": self.camera.name,
            "epoch": self._epoch,
            "seq": seq,
            "model": checkpoint.name,
            "revision": checkpoint.revision,
            "family": family.name,
            "preprocess": family.preprocessing(width * family.cell, height * family.cell),
            "frame_size": [width * family.cell, height * family.cell],
            "grid_thw": [steps, height * family.merge, width * family.merge],
            "merge": family.merge,
            "frames_per_step": family.frames_per_step,
            "hidden": family.hidden,
            "levels": family.levels,
            "fps": clip.camera.fps,
            "second_per_grid_t": family.frames_per_step / clip.camera.fps,
        }
        if clip.still:
            meta["same_hash"] = self._last_full
        typed = cast(Meta, meta)
        record = Record("", record_hash(typed, rows), typed, rows)
        if not clip.still:
            self._last_full = record.hash
            self.health.retained = np.unique(record.index[height * width :] % (height * width)).tolist()
        else:
            self.health.retained = []
        self.outlet.publish(record)

    def _drop_clip(self, clip: builder.Clip, seq: int, error: Exception) -> None:
        cause = "encoder_error" if isinstance(error, ValueError) else "out_of_memory"
        stamps = [stamp for step in clip.steps for stamp in step.stamps]
        loss = Loss(cause, len(stamps), stamps[0].time_ns, stamps[-1].time_ns)
        log.error("clip dropped", camera=self.camera.name, cause=cause, error=str(error).split("\n")[0])
        self.health.dropped(cause, len(stamps))
        self.outlet.announce(Event("gap", vars(loss) | {"epoch": self._epoch, "first_seq": seq, "last_seq": seq}))
        self._track = None
        if self._builder:
            self._builder.forget_base()
