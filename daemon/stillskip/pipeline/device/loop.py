"""The device's loop. Its calls to the device are per batch, and a GPU gets the next batch before this one is done."""

import time
from dataclasses import dataclass

import torch

from stillskip.models.precision import used_memory
from stillskip.pipeline.device.assembly import CloseClip
from stillskip.pipeline.device.camera_state import Lane
from stillskip.pipeline.device.encoder import Encoder, Submitted
from stillskip.pipeline.device.links import Broken, Link, Links
from stillskip.pipeline.device.schedule import Scheduler
from stillskip.pipeline.messages.device import DeviceReport, Discard, ForgetBase, GaveUp, LinkClosed, Watched
from stillskip.pipeline.messages.steps import Announce, Begin, End, Step

_REPORT_S = 0.25
_GATHER_S = 0.1  # an idle device wakes no more often for live cameras, so that their steps share batches
_PAUSE_S = 0.01  # while the node is behind, or memory is short
_PATIENCE_S = 30.0  # with a shortage of memory that lets nothing of a camera through


@dataclass(frozen=True)
class _Batch:
    """What was submitted to the device together."""

    submitted: Submitted
    costs: dict[Lane, int]  # of the lanes that have a step in it
    asking: list[Lane]


class DeviceLoop:
    """The one loop that serves all cameras. Call `turn` for ever."""

    def __init__(self, encoder: Encoder, links: Links, pack_files: bool = False) -> None:
        self._encoder, self._links, self._memory = encoder, links, encoder.memory
        self._scheduler = Scheduler(encoder.runner.batch_patches, encoder.memory.rows.storage.row_bytes, pack_files)
        # On a CPU there is nothing to overlap: a batch is done when `submit` returns.
        self.overlap = encoder.device.type == "cuda"
        self._lanes: dict[int, Lane] = {}
        self._busy: dict[Lane, None] = {}  # those with anything to do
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
        # Clips would otherwise wait behind the next batch, which takes a CPU far longer than their questions.
        while not self.overlap and not self._short and any(lane.assembly.question for lane in self._busy):
            self._run({})
        self._retire()
        if time.monotonic() - self._reported_at >= _REPORT_S:
            self._memory.review()
            self._links.rows.memory.trim()
            self._report(list(self._lanes.values()))
        self._links.flush()

    def _idle(self) -> None:
        if all(lane.live for lane in self._lanes.values()):
            time.sleep(max(0, self._woke_at + _GATHER_S - time.monotonic()))
        self._links.wait(_REPORT_S)
        self._woke_at = time.monotonic()

    def _receive(self) -> None:
        for link, message in self._links.receive():
            match message:
                case Begin() if link:
                    self._lanes[message.run] = Lane(message, link, self._encoder, self._links.for_node.append)
                case Step() | Announce() | End():
                    lane = self._lanes[message.run]
                    if not lane.inbox:
                        self._scheduler.arrive(lane)
                    lane.inbox.append(message)
                    self._busy[lane] = None
                case Broken() if link:
                    self._broken.append(link)
                    for lane in (lane for lane in self._lanes.values() if lane.link is link):
                        lane.break_off()
                        self._busy[lane] = None
                case Discard() if message.run in self._lanes:
                    self._lanes[message.run].discarding = "shutdown"
                case ForgetBase() if message.run in self._lanes:
                    self._lanes[message.run].assembly.builder.forget_base()
                case Watched() if message.run in self._lanes:
                    self._lanes[message.run].assembly.glimpses.watched = message.watched

    def _advance(self) -> None:
        for lane in self._busy:
            lane.advance()

    def _run(self, costs: dict[Lane, int]) -> None:
        """Submits a batch with the open questions, and only then waits for the batch before it."""
        asked = set(self._running.asking) if self._running else set()
        asking = self._scheduler.next_questions(lane for lane in self._busy if lane not in asked)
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

    def _submit(self, costs: dict[Lane, int], asking: list[Lane]) -> _Batch | None:
        """None if the device is out of memory."""
        try:
            updates = [lane.update() for lane in costs]
            questions = [question for lane in asking if (question := lane.assembly.question)]
            submitted = self._encoder.submit(updates, questions)
        except torch.OutOfMemoryError:
            return None
        for lane, update in zip(costs, updates, strict=True):
            lane.finish_step(recomputed=len(update.cells))
        for lane in (*costs, *asking):
            lane.short_since = None
        if costs:
            self._scheduler.grow()
        return _Batch(submitted, costs, asking)

    def _finish(self, batch: _Batch) -> None:
        answers = batch.submitted.answers()
        encode_s, prune_s = batch.submitted.seconds()
        self._busy_s += encode_s + prune_s
        total = sum(batch.costs.values())
        for lane, cost in batch.costs.items():
            lane.usage.spend("encode", encode_s * cost / total)
        for lane, answer in zip(batch.asking, answers, strict=True):
            lane.usage.spend("prune", prune_s / len(answers))
            lane.answer(answer)

    def _shed(self, encoding: list[Lane], asking: list[Lane]) -> None:
        """Out of memory: live cameras lose the step in hand, files and clips wait, and caches and batches shrink."""
        now = time.monotonic()
        for lane in encoding or asking:
            lane.short_since = lane.short_since or now
            if hopeless := now - lane.short_since >= _PATIENCE_S:
                lane.short_since = None
            if encoding:
                self._shed_step(lane, hopeless)
            elif hopeless:
                lane.answer(None)
        self._memory.note_shortage()
        self._scheduler.shrink()
        time.sleep(_PAUSE_S)

    def _shed_step(self, lane: Lane, hopeless: bool) -> None:
        lane.forget_rows()
        if lane.live:
            lane.drop_step("out_of_memory")
            if hopeless:  # open clips may be what fills the memory, and none could ever be completed
                lane.assembly.add(CloseClip())
        elif hopeless:
            lane.discarding = "out_of_memory"
            self._links.for_node.append(GaveUp(lane.run, "out of device memory"))

    def _retire(self) -> None:
        if ended := [lane for lane in self._busy if lane.assembly.ended]:
            self._report(ended)
        for lane in ended:
            del self._lanes[lane.run]
            if lane.link not in self._broken:
                self._links.for_node.append(End(lane.run))
        self._busy = {
            lane: None for lane in self._busy if lane.run in self._lanes and (lane.inbox or lane.assembly.question)
        }
        for link in [link for link in self._broken if all(lane.link is not link for lane in self._lanes.values())]:
            self._broken.remove(link)
            self._links.for_node.append(LinkClosed(link.number))

    def _report(self, lanes: list[Lane]) -> None:
        usage = {lane.run: taken for lane in lanes if (taken := lane.usage.take())}
        report = DeviceReport(usage, self._memory.caches.used_bytes, used_memory(self._encoder.device), self._busy_s)
        self._links.for_node.append(report)
        self._reported_at = time.monotonic()
