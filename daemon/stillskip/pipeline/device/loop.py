"""The device's loop. Its calls to the device are per batch, and a GPU gets the next batch before this one is done."""

import time
from dataclasses import dataclass

import torch

from stillskip.models.precision import used_memory
from stillskip.models.threads import ThreadBudget
from stillskip.pipeline import messages
from stillskip.pipeline.device.assembly import CloseClip
from stillskip.pipeline.device.camera_state import CameraState
from stillskip.pipeline.device.encoder import Encoder, Submitted
from stillskip.pipeline.device.links import Broken, Link, Links
from stillskip.pipeline.device.schedule import Scheduler

_REPORT_S = 0.25
_GATHER_S = 0.1  # an idle device wakes no more often for live cameras, so that their steps share batches
_PAUSE_S = 0.01  # while the supervisor is behind, or memory is short
_PATIENCE_S = 30.0  # with a shortage of memory that lets nothing of a camera through


@dataclass(frozen=True)
class _Batch:
    """What was submitted to the device together."""

    submitted: Submitted
    costs: dict[CameraState, int]  # of the cameras that have a step in it
    asking: list[CameraState]


class DeviceLoop:
    """The one loop that serves all cameras. Call `turn` for ever."""

    def __init__(self, encoder: Encoder, links: Links, pack_files: bool = False) -> None:
        self._encoder, self._links, self._memory = encoder, links, encoder.memory
        self._scheduler = Scheduler(encoder.runner.batch_patches, encoder.memory.rows.storage.row_bytes, pack_files)
        # On a CPU there is nothing to overlap: a batch is done when `submit` returns.
        self.overlap = encoder.device.type == "cuda"
        self._threads = ThreadBudget() if torch.get_num_threads() > 1 else None
        self._cameras: dict[int, CameraState] = {}
        self._busy: dict[CameraState, None] = {}  # those with anything to do
        self._broken: list[Link] = []
        self._running: _Batch | None = None
        self._short = False  # the last batch ran out of memory
        self._woke_at = self._reported_at = self._busy_s = 0.0

    def turn(self) -> None:
        if self._links.congested:  # steps then wait in their cameras' bounded queues
            time.sleep(_PAUSE_S)
            return self._receive()
        if not self._busy and not self._running:
            self._idle()
        self._receive()
        self._advance()
        self._run(self._scheduler.next_steps(self._busy))
        # Clips would otherwise wait behind the next batch, which takes a CPU far longer than their operations.
        while not self.overlap and not self._short and any(camera_state.assembly.op for camera_state in self._busy):
            self._run({})
        self._retire()
        if time.monotonic() - self._reported_at >= _REPORT_S:
            self._memory.review()
            self._links.rows.memory.trim()
            self._report(list(self._cameras.values()))
        self._links.flush()

    def _idle(self) -> None:
        if self._cameras and all(camera_state.live for camera_state in self._cameras.values()):
            time.sleep(max(0, self._woke_at + _GATHER_S - time.monotonic()))
        self._links.wait(_REPORT_S)
        self._woke_at = time.monotonic()

    def _receive(self) -> None:
        for link, message in self._links.receive():
            match message:
                case messages.Begin() if link:
                    self._cameras[message.run] = CameraState(
                        message, link, self._encoder, self._links.for_supervisor.append
                    )
                case messages.Step() | messages.Announce() | messages.End():
                    camera_state = self._cameras[message.run]
                    camera_state.put(message)
                    if len(camera_state.inbox) == 1 or not camera_state.served:
                        self._scheduler.arrive(camera_state)
                    self._busy[camera_state] = None
                case Broken() if link:
                    self._broken.append(link)
                    for camera_state in (
                        camera_state for camera_state in self._cameras.values() if camera_state.link is link
                    ):
                        camera_state.break_off()
                        self._busy[camera_state] = None
                case messages.Discard() if message.run in self._cameras:
                    self._cameras[message.run].discarding = "shutdown"
                case messages.ForgetBase() if message.run in self._cameras:
                    self._cameras[message.run].assembly.builder.forget_base()
                case messages.Watched() if message.run in self._cameras:
                    self._cameras[message.run].assembly.early_frames.watched = message.watched

    def _advance(self) -> None:
        for camera_state in self._busy:
            camera_state.advance()

    def _run(self, costs: dict[CameraState, int]) -> None:
        """Submits a batch with the open operations, and only then waits for the batch before it."""
        asked = set(self._running.asking) if self._running else set()
        asking = self._scheduler.next_ops(camera_state for camera_state in self._busy if camera_state not in asked)
        batch = self._submit(costs, asking) if costs or asking else None
        self._short = batch is None and bool(costs or asking)
        if self._short:  # outside the handler, whose traceback holds the batch's memory
            self._shed(list(costs), asking)
        if self.overlap:
            self._links.flush()
            batch, self._running = self._running, batch
        if batch:
            self._finish(batch)
        self._memory.fit_budget()
        self._advance()

    def _submit(self, costs: dict[CameraState, int], asking: list[CameraState]) -> _Batch | None:
        """None if the device is out of memory."""
        if self._threads and costs:
            self._threads.fit(may_vary=all(camera_state.live for camera_state in costs))
        try:
            updates = [camera_state.update() for camera_state in costs]
            ops = [op for camera_state in asking if (op := camera_state.assembly.op)]
            submitted = self._encoder.submit(updates, ops)
        except torch.OutOfMemoryError:
            return None
        for camera_state, update in zip(costs, updates, strict=True):
            camera_state.finish_step(recomputed=update.recomputed)
        for camera_state in (*costs, *asking):
            camera_state.short_since = None
        if costs:
            self._scheduler.grow()
        return _Batch(submitted, costs, asking)

    def _finish(self, batch: _Batch) -> None:
        answers = batch.submitted.answers()
        encode_s, prune_s = batch.submitted.seconds()
        self._busy_s += encode_s + prune_s
        total = sum(batch.costs.values())
        for camera_state, cost in batch.costs.items():
            camera_state.usage.spend("encode", encode_s * cost / total)
        for camera_state, answer in zip(batch.asking, answers, strict=True):
            camera_state.usage.spend("prune", prune_s / len(answers))
            camera_state.answer(answer)

    def _shed(self, encoding: list[CameraState], asking: list[CameraState]) -> None:
        """Out of memory: live cameras lose the step in hand, files and clips wait, and caches and batches shrink."""
        now = time.monotonic()
        for camera_state in encoding or asking:
            camera_state.short_since = camera_state.short_since or now
            if hopeless := now - camera_state.short_since >= _PATIENCE_S:
                camera_state.short_since = None
            if encoding:
                self._shed_step(camera_state, hopeless)
            elif hopeless:
                camera_state.answer(None)
        self._memory.note_shortage()
        self._scheduler.shrink()
        time.sleep(_PAUSE_S)

    def _shed_step(self, camera_state: CameraState, hopeless: bool) -> None:
        camera_state.forget_rows()
        if camera_state.live:
            camera_state.drop_step("out_of_memory")
            if hopeless:  # open clips may be what fills the memory, and none could ever be completed
                camera_state.assembly.add(CloseClip())
        elif hopeless:
            camera_state.discarding = "out_of_memory"
            self._links.for_supervisor.append(messages.GaveUp(camera_state.run, "out of device memory"))

    def _retire(self) -> None:
        if ended := [camera_state for camera_state in self._busy if camera_state.assembly.ended]:
            self._report(ended)
        for camera_state in ended:
            del self._cameras[camera_state.run]
            if camera_state.link not in self._broken:
                self._links.for_supervisor.append(messages.End(camera_state.run))
        self._busy = {
            camera_state: None
            for camera_state in self._busy
            if camera_state.run in self._cameras and (camera_state.inbox or camera_state.assembly.op)
        }
        for link in [
            link
            for link in self._broken
            if all(camera_state.link is not link for camera_state in self._cameras.values())
        ]:
            self._broken.remove(link)
            self._links.for_supervisor.append(messages.LinkClosed(link.number))

    def _report(self, cameras: list[CameraState]) -> None:
        usage = {camera_state.run: taken for camera_state in cameras if (taken := camera_state.usage.take())}
        report = messages.DeviceReport(
            usage, self._memory.caches.used_bytes, used_memory(self._encoder.device), self._busy_s
        )
        self._links.for_supervisor.append(report)
        self._reported_at = time.monotonic()
