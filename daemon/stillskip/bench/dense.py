"""A peer's stand-in for the device process: every step whole, in full batches, and then EVS.

It gets its pictures from the same ingest processes as ours, which then detect nothing. Its clips go to the supervisor
as ours do, to be hashed and published, and it waits for the device no more often.
"""

import itertools
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from stillskip_kernels.evs import compute_retained_tokens_count, step_distances

from stillskip.models.precision import used_memory
from stillskip.pipeline.device.links import Link, Links
from stillskip.pipeline.device.transfer import DeviceEvent, TransferBuffer
from stillskip.pipeline.messages import Announce, Begin, Clip, DeviceReport, End, Free, Loaded, Step, Taken
from stillskip.records import Offline

Encode = Callable[[torch.Tensor], torch.Tensor]
"""From uint8 `[steps, frames, H, W, 3]` to `[steps, cells, width]`."""

_REPORT_S, _PAUSE_S = 0.25, 0.01


@dataclass(frozen=True)
class _Work:
    """A batch that the device may still be working on, and the clips that it completes, with their index and rows."""

    began: DeviceEvent
    clips: list[tuple[list[Step], TransferBuffer]]
    ended: DeviceEvent


class DenseLoop:
    """The loop of a peer's process."""

    def __init__(self, links: Links, encode: Encode, model: Loaded, batch: int) -> None:
        self._links, self._encode, self._batch = links, encode, batch
        self._family, self._device = model.family, torch.device(model.device)
        self._row_dtype = getattr(torch, model.row_dtype)
        self._inbox: deque[tuple[Link, object]] = deque()
        self._playing: set[int] = set()
        self._last_words: list[Announce | End] = []  # they follow the last clips
        self._steps: list[Step] = []
        self._pixels = torch.empty(0)
        self._clips: dict[int, list[tuple[Step, torch.Tensor]]] = {}
        self._seqs: dict[int, itertools.count[int]] = defaultdict(itertools.count)
        self._running: deque[_Work] = deque()
        self._busy_s = self._reported_at = 0.0

    @torch.inference_mode()
    def run(self) -> None:
        while True:
            self._links.wait(0 if self._inbox else _REPORT_S)
            self._inbox += [(link, message) for link, message in self._links.receive() if link]
            if self._links.congested:
                time.sleep(_PAUSE_S)
                continue
            while self._inbox and len(self._steps) < self._batch:
                self._take(*self._inbox.popleft())
            self._links.flush()
            if len(self._steps) == self._batch or not self._playing:
                self._encode_batch()
            if not self._playing and self._last_words:
                self._finish()
            elif time.monotonic() - self._reported_at > _REPORT_S:
                self._report()
            self._links.flush()

    def _take(self, link: Link, message: object) -> None:
        match message:
            case Begin():
                self._playing.add(message.run)
            case Announce(event=Offline()):
                self._last_words.append(message)
            case Announce():
                self._links.for_supervisor.append(message)
            case End():
                self._playing.discard(message.run)
                # A run that only moves to NVDEC has no clips, and is not started again before its end is known.
                (self._last_words if message.run in self._clips else self._links.for_supervisor).append(message)
            case Step(picture=picture) if picture:
                if self._steps and picture.shape != self._pixels.shape[1:]:
                    self._encode_batch()
                if not self._steps:
                    pinned = self._device.type == "cuda"
                    self._pixels = torch.empty(self._batch, *picture.shape, dtype=torch.uint8, pin_memory=pinned)
                self._pixels.numpy()[len(self._steps)] = link.memory.array(picture)
                self._steps.append(message)
                self._clips.setdefault(message.run, [])
                link.replies += [Taken(message.run, with_picture=True), Free(picture)]

    def _encode_batch(self) -> None:
        steps, self._steps = self._steps, []
        if not steps or steps[0].change is None:
            return
        began, family = DeviceEvent(self._device), self._family
        (rows, columns), merge, patch = steps[0].change.recompute.shape, family.merge, family.patch
        by_cell = self._pixels[: len(steps)].to(self._device, non_blocking=True)
        split = by_cell.view(len(steps), rows, columns, merge, merge, -1, patch, patch * 3).permute(
            0, 5, 1, 3, 6, 2, 4, 7
        )
        encoded = self._encode(split.reshape(len(steps), -1, rows * family.cell, columns * family.cell, 3))
        pruned = []
        for step, own in zip(steps, encoded, strict=True):
            clip = self._clips[step.run]
            if clip and (len(clip) == step.rules.steps or clip[0][0].stamps[0].epoch != step.stamps[0].epoch):
                pruned.append(self._prune(clip))
            clip.append((step, own))
        self._running.append(_Work(began, pruned, DeviceEvent(self._device)))
        self._collect(running=1)

    def _prune(self, clip: list[tuple[Step, torch.Tensor]]) -> tuple[list[Step], TransferBuffer]:
        """Empties `clip`, and starts to bring what is retained to the host."""
        steps, cells = [step for step, _ in clip], len(clip[0][1])
        rows = torch.cat([own for _, own in clip]).to(self._row_dtype)
        clip.clear()
        count = compute_retained_tokens_count((len(steps), 1, cells), 1, steps[0].rules.ratio)
        later = step_distances(rows, cells).sort(descending=True, stable=True).indices[: count - cells].sort().values
        retained = TransferBuffer([((count,), torch.int64), ((count, rows[0].nbytes), torch.uint8)], self._device)
        index, kept = retained.tensors
        torch.cat([torch.arange(cells, device=self._device), later + cells], out=index)
        torch.index_select(rows, 0, index, out=kept.view(rows.dtype))
        retained.download()
        return steps, retained

    def _collect(self, running: int) -> None:
        """Waits for all batches but the last `running`, and sends their clips."""
        while len(self._running) > running:
            work = self._running.popleft()
            work.ended.wait()
            self._busy_s += work.ended.seconds_since(work.began)
            for steps, retained in work.clips:
                first, (index, rows) = steps[0], retained.arrays
                assert first.change is not None
                cells, stamps = first.change.recompute, [step.stamps for step in steps]
                seq, changed = next(self._seqs[first.run]), [cells.size] * len(steps)
                self._links.for_supervisor.append(
                    Clip(first.run, seq, first.rules, cells.shape, stamps, changed, index.copy(), rows)
                )

    def _finish(self) -> None:
        began, pruned = DeviceEvent(self._device), [self._prune(clip) for clip in self._clips.values() if clip]
        self._running.append(_Work(began, pruned, DeviceEvent(self._device)))
        self._collect(running=0)
        self._report()
        self._links.for_supervisor += self._last_words
        self._last_words.clear()

    def _report(self) -> None:
        self._links.for_supervisor.append(DeviceReport({}, 0, used_memory(self._device), self._busy_s))
        self._reported_at = time.monotonic()
