"""A peer's stand-in for the device process: every step whole, in full batches, and then EVS.

It gets its pictures from the same ingest processes as ours, which then detect nothing.
"""

import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable

import torch
from stillskip_kernels import compute_retention_mask

from stillskip.device.links import Link, Links, NodeChannel
from stillskip.device.transfer import Mark
from stillskip.messages.device import DeviceReport
from stillskip.messages.steps import Announce, Begin, End, Free, Step, Taken
from stillskip.models import Family
from stillskip.models.precision import used_memory

Encode = Callable[[torch.Tensor], torch.Tensor]
"""From uint8 `[steps, frames, H, W, 3]` to `[steps, cells, width]`."""

_REPORT_S = 0.25


class DenseLoop:
    def __init__(
        self, node: NodeChannel, door: int, encode: Encode, family: Family, device: torch.device, batch: int
    ) -> None:
        self._links = Links(node, socket.socket(fileno=door))
        self._encode, self._family, self._device, self._batch = encode, family, device, batch
        self._inbox: deque[tuple[Link, object]] = deque()
        self._playing: set[int] = set()
        self._ended: list[int] = []
        self._steps: list[Step] = []
        self._pixels = torch.empty(0)
        self._clips: dict[int, list[tuple[Step, torch.Tensor]]] = defaultdict(list)
        self._marks: deque[tuple[Mark, Mark]] = deque()
        self._busy_s = self._reported_at = 0.0

    @torch.inference_mode()
    def run(self) -> None:
        while True:
            self._links.wait(0 if self._inbox else _REPORT_S)
            self._inbox += [(link, message) for link, message in self._links.receive() if link]
            while self._inbox and len(self._steps) < self._batch:
                self._take(*self._inbox.popleft())
            self._links.flush()
            if len(self._steps) == self._batch or not self._playing:
                self._encode_batch()
            if not self._playing and self._ended:
                self._finish()
            elif time.monotonic() - self._reported_at > _REPORT_S:
                self._report(running=2)

    def _take(self, link: Link, message: object) -> None:
        match message:
            case Begin():
                self._playing.add(message.run)
            case Announce():
                self._links.for_node.append(message)
            case End():
                self._playing.discard(message.run)
                self._ended.append(message.run)
            case Step(picture=picture) if picture:
                if self._steps and picture.shape != self._pixels.shape[1:]:
                    self._encode_batch()
                if not self._steps:
                    pinned = self._device.type == "cuda"
                    self._pixels = torch.empty(self._batch, *picture.shape, dtype=torch.uint8, pin_memory=pinned)
                self._pixels.numpy()[len(self._steps)] = link.memory.array(picture)
                self._steps.append(message)
                link.replies += [Taken(message.run, with_picture=True), Free(picture)]

    def _encode_batch(self) -> None:
        steps, self._steps = self._steps, []
        if not steps or steps[0].change is None:
            return
        began, family = Mark(self._device), self._family
        (rows, columns), merge, patch = steps[0].change.recompute.shape, family.merge, family.patch
        by_cell = self._pixels[: len(steps)].to(self._device, non_blocking=True)
        split = by_cell.view(len(steps), rows, columns, merge, merge, -1, patch, patch * 3).permute(
            0, 5, 1, 3, 6, 2, 4, 7
        )
        encoded = self._encode(split.reshape(len(steps), -1, rows * family.cell, columns * family.cell, 3))
        self._marks.append((began, Mark(self._device)))
        for step, own in zip(steps, encoded, strict=True):
            clip = self._clips[step.run]
            if clip and (len(clip) == step.rules.steps or clip[0][1].shape != own.shape):
                self._prune(clip)
            clip.append((step, own))

    @staticmethod
    def _prune(clip: list[tuple[Step, torch.Tensor]]) -> torch.Tensor:
        """Empties `clip`, and brings what is retained to the host."""
        rows, ratio = torch.stack([own for _, own in clip]), clip[0][0].rules.ratio
        clip.clear()
        return rows.flatten(0, 1)[compute_retention_mask(rows, (len(rows), 1, rows.shape[1]), 1, ratio)].cpu()

    def _finish(self) -> None:
        for clip in filter(None, self._clips.values()):
            self._prune(clip)
        self._report(running=0)
        self._links.for_node += map(End, self._ended)
        self._ended.clear()
        self._links.flush()

    def _report(self, running: int) -> None:
        """The last `running` batches are not waited for."""
        while len(self._marks) > running:
            began, ended = self._marks.popleft()
            ended.wait()
            self._busy_s += ended.seconds_since(began)
        self._links.for_node.append(DeviceReport({}, 0, used_memory(self._device), self._busy_s))
        self._reported_at = time.monotonic()
