"""One run of a camera in an ingest process: its source's thread, its detection, and its queue."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stillskip.errors import SourceError, StillskipError
from stillskip.pipeline import messages
from stillskip.pipeline.ingest import reconnect
from stillskip.pipeline.ingest.feed import Feed, FrameSink
from stillskip.pipeline.ingest.limiter import DecodeLimiter
from stillskip.pipeline.ingest.nvdec import Nvdec, NvdecFailed, WantsNvdec
from stillskip.pipeline.ingest.picture import Picture, Scaler
from stillskip.pipeline.ingest.queue import StepQueue
from stillskip.pipeline.ingest.reconnect import source_for
from stillskip.pipeline.ingest.sender import Sender
from stillskip.pipeline.ingest.snapshots import SnapshotSelector
from stillskip.pipeline.ingest.stepper import Stepper
from stillskip.pipeline.ingest.video.recording import Recordings
from stillskip.pipeline.ingest.zones import Cutter, ZonePart, ZoneSplitter
from stillskip.pipeline.usage import Usage, UsageLog
from stillskip.records import Jpeg
from stillskip.records.preview import jpeg
from stillskip.records.videos import Video, VideoOrder
from stillskip.runtime import start_thread

if TYPE_CHECKING:
    from stillskip.pipeline.ingest.sources.whip import WhipSource


class CameraRun:
    """One run of a camera or zone, from its source to its queue."""

    def __init__(
        self,
        start: messages.Start,
        supervisor: messages.Channel[messages.IngestToSupervisor, messages.SupervisorToIngest],
        sender: Sender,
        limiter: DecodeLimiter,
        parent: "CameraRun | None" = None,
    ) -> None:
        """A zone has no source of its own: it is cut from `parent`."""
        self._number, self._supervisor, self._limiter, self._parent = start.run, supervisor, limiter, parent or self
        self._resample, self._pictured_steps = start.model.family.resample, start.pictured_steps
        self._usage = UsageLog()
        self.queue = StepQueue(start.run, start.camera, start.model.family, self._usage, sender.wake, start.watched)
        self._stepper = Stepper(start.camera, start.model, self.queue, self._usage, lambda: limiter.take(start.run))
        self._stepper.on_step, self._stopped = self._step_queued, False
        self._stepper.snapshots = self.snapshots = SnapshotSelector(self._usage, self._keep_picture, start.pictures)
        self.zones = {zone.run: CameraRun(zone, supervisor, sender, limiter, self) for zone in start.zones.values()}
        if parent is None:
            self._open_source(start)

    def _sink(self, start: messages.Start) -> FrameSink:
        parts = [ZonePart(self._stepper, start.published_ns)]
        for name, zone in start.zones.items():
            stepper = self.zones[zone.run]._stepper
            parts.append(ZonePart(stepper, zone.published_ns, Cutter(start.camera.zones[name], self._stepper, stepper)))
        return ZoneSplitter(parts) if start.zones else self._stepper

    def _open_source(self, start: messages.Start) -> None:
        self._feed = Feed(start.camera, self._sink(start), self._usage, self._change_state, start.file_start_ns)
        self._feed.nvdec = Nvdec(start.camera, start.gpu, start.may_ask_for_gpu)
        self._feed.published_ns = min(each.published_ns for each in (start, *start.zones.values()))
        self._feed.packets.want(start.buffered)
        self._recordings = Recordings(start.camera, self._feed.packets, self._send_video)
        if start.standing_by:
            self._feed.stand_by(None)
        self._source = source_for(start.camera, start.ice_servers, self._session_over)
        start_thread(start.camera.name, self._read)

    def _read(self) -> None:
        if (cause := reconnect.supervise(self._source, self._feed)) is None:
            return
        pixels, context_failed = cause.pixels if isinstance(cause, WantsNvdec) else 0, type(cause) is NvdecFailed
        self._stopped = True
        self._supervisor.send(
            *(messages.ChangeDecoder(number, pixels, context_failed) for number in (self._number, *self.zones))
        )
        self._feed.hand_back(str(cause))

    @property
    def over(self) -> bool:
        """All of it is with the device."""
        return self.queue.ended

    def _change_state(self, state: messages.State, error: str | None) -> None:
        for run in (self, *self.zones.values()):
            self._supervisor.send(*run.report(), messages.StateChange(run._number, state, error))

    def _keep_picture(self, picture: Jpeg) -> None:
        if self._supervisor.congested:
            self._usage.count(pictures_lost=1)
        else:
            self._supervisor.send(messages.PictureKept(self._number, picture))

    def _send_video(self, video: Video, part: bytes) -> None:
        if self._supervisor.congested:
            raise StillskipError("the supervisor takes no more")
        self._supervisor.send(messages.VideoPart(self._number, video, part))

    def keep_video(self, order: VideoOrder) -> None:
        self._recordings.obey(order)

    def steer(self, order: messages.Steer) -> None:
        self.snapshots.wanted = order.keep_pictures
        self.queue.hold(order.held)
        if self._parent is self:
            self._feed.packets.want(order.buffered)

    def _session_over(self, session: str) -> None:
        self._supervisor.send(messages.SessionOver(self._number, session))

    def _pixels(self, picture: Picture) -> np.ndarray:
        with self._limiter.watched(self._number):
            return Scaler(self._resample).pixels(picture, self._stepper.camera.privacy)

    def _send_pixels(self) -> None:
        if (view := self._stepper.view) and (latest := self._stepper.latest):
            self._supervisor.send(
                messages.Progress(
                    self._number, Usage(), replace(view, pixels=self._pixels(latest)), self._parent._feed.duration_s
                )
            )

    def _step_queued(self) -> None:
        if self._pictured_steps:
            self._pictured_steps -= 1
            self._send_pixels()

    def stand_by(self, until_ns: int | None) -> None:
        self._feed.stand_by(until_ns)

    def check(self, elapsed_s: float) -> None:
        if self._parent is self:
            self._feed.check(elapsed_s)

    def report(self) -> list[messages.IngestToSupervisor]:
        usage = self._usage.take()
        return (
            [messages.Progress(self._number, usage, self._stepper.view, self._parent._feed.duration_s)] if usage else []
        )

    def leave(self) -> None:
        """Once it is over. A file that ended by itself stays on the page, with its last picture."""
        self._supervisor.send(*self.report())
        if not self._stopped:
            self._send_pixels()
        self._supervisor.send(messages.SourceOver(self._number))

    async def stop(self, reason: str) -> None:
        """FFmpeg cannot be interrupted, so the thread ends at its next packet or timeout, or with the process."""
        self._stopped = True
        self._parent._feed.stop(reason)
        if close := self._parent is self and getattr(self._source, "close", None):
            await close()

    def _snapshot(self) -> bytes | None:
        latest = self._stepper.latest
        return jpeg(self._pixels(latest), latest.shown_size) if latest else None

    async def answer(
        self, request: messages.Retune | messages.Snapshot | messages.Offer | messages.HangUp
    ) -> bytes | messages.Answer | bool | None:
        match request:
            case messages.Retune():
                self._stepper.camera = self.queue.camera = request.camera
                if self._parent is self:
                    self._feed.packets.masks = request.camera.privacy
                return None
            case messages.Snapshot():
                return await asyncio.to_thread(self._snapshot)
            case messages.Offer():
                return await self._whip().accept(request.sdp)
            case messages.HangUp():
                return await self._whip().hang_up(request.session)

    def _whip(self) -> "WhipSource":
        from stillskip.pipeline.ingest.sources.whip import WhipSource

        if not isinstance(self._source, WhipSource):
            raise SourceError("the camera's source is not whip")
        return self._source
