"""One run of a camera in an ingest process: its source's thread, its detection, and its queue."""

import asyncio
import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from stillskip.errors import SourceError
from stillskip.ingest import supervisor
from stillskip.ingest.choose import source_for
from stillskip.ingest.feed import Feed
from stillskip.ingest.picture import Scaler, jpeg
from stillskip.ingest.queue import StepQueue
from stillskip.ingest.sender import Sender
from stillskip.ingest.stepper import Stepper
from stillskip.ingest.turns import Turns
from stillskip.messages.channel import Channel
from stillskip.messages.ingest import (
    Answer,
    HangUp,
    IngestToNode,
    NodeToIngest,
    Offer,
    Progress,
    Retune,
    SessionOver,
    Snapshot,
    SourceOver,
    Start,
    State,
    StateChange,
    View,
)
from stillskip.usage import Usage, UsageLog

if TYPE_CHECKING:
    from stillskip.ingest.whip import WhipSource


class CameraRun:
    def __init__(self, start: Start, node: Channel[IngestToNode, NodeToIngest], sender: Sender, turns: Turns) -> None:
        self._number, self._node, self._turns = start.run, node, turns
        self._resample, self._pictured_steps = start.model.family.resample, start.pictured_steps
        self._usage = UsageLog()
        self.queue = StepQueue(start.run, start.camera, start.model.family, self._usage, sender.wake)
        self._stepper = Stepper(start.camera, start.model, self.queue, self._usage, lambda: turns.take(start.run))
        if self._pictured_steps:
            self._stepper.on_view = self._send_pixels
        self._feed = Feed(start.camera, self._stepper, self._usage, self._change_state, start.file_start_ns)
        self._feed.gpu, self._feed.published_ns = start.gpu, start.published_ns
        self._source = source_for(start.camera, start.ice_servers, self._session_over)
        threading.Thread(
            target=supervisor.supervise, args=(self._source, self._feed), name=start.camera.name, daemon=True
        ).start()

    @property
    def over(self) -> bool:
        """All of it is with the device."""
        return self.queue.ended

    def _change_state(self, state: State, error: str | None) -> None:
        self._node.send(*self.reports(last=False), StateChange(self._number, state, error))

    def _session_over(self, session: str) -> None:
        self._node.send(SessionOver(self._number, session))

    def _send_pixels(self, view: View) -> None:
        if self._pictured_steps and (latest := self._stepper.latest):
            self._pictured_steps -= 1
            pixels = Scaler(self._resample).pixels(latest, self._stepper.camera.privacy)
            self._node.send(Progress(self._number, Usage(), replace(view, pixels=pixels), self._feed.duration_s))

    def reports(self, last: bool) -> list[IngestToNode]:
        reports: list[IngestToNode] = []
        if usage := self._usage.take():
            reports.append(Progress(self._number, usage, self._stepper.view, self._feed.duration_s))
        if last:
            reports.append(SourceOver(self._number))
        return reports

    async def stop(self, reason: str) -> None:
        """FFmpeg cannot be interrupted, so the thread ends at its next packet or timeout, or with the process."""
        self._feed.stop(reason)
        if close := getattr(self._source, "close", None):
            await close()

    def _snapshot(self) -> bytes | None:
        if (latest := self._stepper.latest) is None:
            return None
        with self._turns.watched(self._number):
            return jpeg(Scaler(self._resample).pixels(latest, self._stepper.camera.privacy), latest.shown_size)

    async def answer(self, request: Retune | Snapshot | Offer | HangUp) -> bytes | Answer | bool | None:
        match request:
            case Retune():
                self._stepper.camera = self.queue.camera = request.camera
                return None
            case Snapshot():
                return await asyncio.to_thread(self._snapshot)
            case Offer():
                return await self._whip().accept(request.sdp)
            case HangUp():
                return await self._whip().hang_up(request.session)

    def _whip(self) -> "WhipSource":
        from stillskip.ingest.whip import WhipSource

        if not isinstance(self._source, WhipSource):
            raise SourceError("the camera's source is not whip")
        return self._source
