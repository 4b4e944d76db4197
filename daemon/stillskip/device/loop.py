"""The device's loop. Its calls to the device are per batch, and a GPU gets the next batch before this one is done.

Cameras share the tower by start-time fair queueing, counted in patches. A step in which nothing changed
costs nothing and never waits for a batch, so a busy camera cannot starve a quiet one.
"""

import time
from dataclasses import dataclass

import structlog
import torch

from stillskip.device.encoder import Encoder, Submitted
from stillskip.device.lane import Lane
from stillskip.device.links import Broken, Link, Links
from stillskip.messages.device import DeviceReport, Discard, ForgetBase, GaveUp, LinkClosed, Watched
from stillskip.messages.steps import Announce, Begin, End, Step
from stillskip.models.precision import used_memory

log = structlog.get_logger()

_REPORT_S = 0.25
_GATHER_S = 0.1  # an idle device wakes no more often for live cameras, so that their steps share batches
_NODE_BACKLOG = 16


@dataclass(frozen=True)
class _Batch:
    submitted: Submitted
    costs: dict[Lane, int]  # of the lanes that have a step in it
    asking: list[Lane]


class DeviceLoop:
    def __init__(self, encoder: Encoder, links: Links, pack_files: bool = False) -> None:
        self._encoder, self._links, self._pack_files = encoder, links, pack_files
        # On a CPU there is nothing to overlap: a batch is done when `submit` returns.
        self.overlap = encoder.device.type == "cuda"
        self._lanes: dict[int, Lane] = {}
        self._busy: dict[Lane, None] = {}  # those with anything to do
        self._broken: list[Link] = []
        self._running: _Batch | None = None
        self._clock = 0
        self._batch_patches = encoder.runner.batch_patches
        self._woke_at = self._reported_at = self._busy_s = 0.0

    def turn(self) -> None:
        if self._links.node.backlog > _NODE_BACKLOG:  # steps then wait in their cameras' bounded queues
            return time.sleep(0.01)
        if not self._busy and not self._running:
            self._idle()
        self._receive()
        self._advance()
        self._run(self._next_steps())
        # Clips would otherwise wait behind the next batch, which takes a CPU far longer than their questions.
        while not self.overlap and any(lane.assembly.question for lane in self._busy):
            self._run({})
        self._retire()
        if time.monotonic() - self._reported_at >= _REPORT_S:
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
                        lane.served = max(lane.served, self._clock)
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

    def _next_steps(self) -> dict[Lane, int]:
        """The cheapest claims that fit, with their costs."""
        costs = {lane: cost for lane in self._busy if (cost := lane.cost)}
        chosen: dict[Lane, int] = {}
        room = self._batch_patches
        for lane in sorted(costs, key=lambda lane: lane.served + costs[lane]):
            alone = not (lane.live or self._pack_files)
            if chosen and (alone or costs[lane] > room):
                break
            chosen[lane] = costs[lane]
            room -= costs[lane]
            if alone:
                break
        if chosen:
            self._clock = max(self._clock, min(lane.served for lane in costs))
        for lane, cost in chosen.items():
            lane.served += cost
        return chosen

    def _run(self, costs: dict[Lane, int]) -> None:
        """Submits a batch with every open question, and only then waits for the batch before it."""
        asked = set(self._running.asking) if self._running else set()
        asking = [lane for lane in self._busy if lane.assembly.question and lane not in asked]
        batch = self._submit(costs, asking) if costs or asking else None
        if self.overlap:
            self._links.flush()
            batch, self._running = self._running, batch
        if batch:
            self._finish(batch)
        self._advance()

    def _submit(self, costs: dict[Lane, int], asking: list[Lane]) -> _Batch | None:
        try:
            updates = [lane.update() for lane in costs]
            questions = [question for lane in asking if (question := lane.assembly.question)]
            submitted = self._encoder.submit(updates, questions)
        except torch.OutOfMemoryError:
            self._shed(list(costs), asking)
            return None
        for lane, update in zip(costs, updates, strict=True):
            lane.finish_step(recomputed=len(update.cells))
        if costs:
            self._batch_patches = min(self._encoder.runner.batch_patches, self._batch_patches + 16)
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
        """Out of memory: live cameras lose the step in hand, their caches go, and batches shrink."""
        caches = self._encoder.caches
        hopeless = not caches.budget_bytes
        caches.budget_bytes = min(caches.budget_bytes, caches.used_bytes) * 3 // 4
        self._batch_patches //= 2
        log.error("out of device memory: shedding load", cameras=len(encoding), cache_bytes=caches.budget_bytes)
        for lane in encoding:
            lane.forget_rows()
            if lane.live:
                lane.drop_step("out_of_memory")
            elif hopeless:
                lane.discarding = "out_of_memory"
                self._links.for_node.append(GaveUp(lane.run, "out of device memory"))
        for lane in () if encoding else asking:
            lane.answer(None)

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
        report = DeviceReport(usage, self._encoder.caches.used_bytes, used_memory(self._encoder.device), self._busy_s)
        self._links.for_node.append(report)
        self._reported_at = time.monotonic()
