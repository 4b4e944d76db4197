"""The device's loop alone, with steps put straight into it. There is no thread or socket, so a run repeats exactly."""

from collections import Counter
from copy import deepcopy
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from stillskip.models.cells import cell_shape
from stillskip.pipeline.device import loop
from stillskip.pipeline.device.links import Link
from stillskip.pipeline.messages.device import Clip, DeviceReport, GaveUp
from stillskip.pipeline.messages.shared import SharedBlock
from stillskip.pipeline.messages.steps import Announce, Begin, CellChange, End, Rules, Stamp, Step


class Direct:
    """It stands in for the loop's `Links`. Cameras are numbered from 0, and all have one `shape`, in cells."""

    congested = False

    def __init__(self, encoder, cameras, shape=(2, 2), live=True, steps=4, keep_rows=True):
        self.loop, self.for_supervisor = loop.DeviceLoop(encoder, self), []
        self.rows = SimpleNamespace(memory=SimpleNamespace(trim=lambda: None))
        self._shape, self._rules, self._keep_rows = shape, Rules(steps, "ratio", 0.5, 0.03, True, 0.01), keep_rows
        size = shape[1] * encoder.family.cell, shape[0] * encoder.family.cell
        self._pictures = np.random.default_rng(0).integers(0, 256, (5, *cell_shape(encoder.family, size)), np.uint8)
        self._link = Link(0, None, SimpleNamespace(array=lambda block: self._pictures[block.offset]))
        self._inbox = [Begin(run, f"c{run}", live) for run in range(cameras)]
        self.sent, self.counts = [0] * cameras, Counter()
        self.clips, self.gaps, self.gave_up = [[] for _ in range(cameras)], [[] for _ in range(cameras)], []

    def wait(self, timeout_s):
        return True

    def receive(self):
        inbox, self._inbox = self._inbox, []
        return [(self._link, message) for message in inbox]

    def flush(self):
        for message in self.for_supervisor:
            match message:
                case Clip():
                    rows, repairs = deepcopy((message.rows, message.repairs)) if self._keep_rows else (None, None)
                    self.clips[message.run].append(
                        SimpleNamespace(stamps=message.stamps, index=message.index, rows=rows, repairs=repairs)
                    )
                case Announce():
                    self.gaps[message.run].append(message.event)
                case GaveUp():
                    self.gave_up.append(message.run)
                case DeviceReport():
                    self.counts += sum((Counter(usage.counts) for usage in message.usage.values()), Counter())
        self.for_supervisor.clear()
        self._link.replies.clear()

    def put(self, run, cells):
        """A step in which the first so many `cells` have changed. Its time is its number."""
        number, self.sent[run] = self.sent[run], self.sent[run] + 1
        chosen = (np.arange(np.prod(self._shape)) < (cells if number else np.inf)).reshape(self._shape)
        picture = SharedBlock((run + number) % len(self._pictures), ())
        change = CellChange(chosen, chosen, fresh=not number)
        self._inbox.append(Step(run, (Stamp(1, number / 2, number),), self._rules, change, picture))

    def turn(self):
        with patch.multiple(loop, _GATHER_S=0, _REPORT_S=0, _PAUSE_S=0):
            self.loop.turn()

    def settle(self):
        while self._inbox or self.loop._busy or self.loop._running:
            self.turn()

    def play(self, steps, cells):
        """On every camera. Returns the share of the cells that were recomputed."""
        before = self.counts.copy()
        for _ in range(steps):
            for run in range(len(self.sent)):
                self.put(run, cells)
            self.settle()
        counts = self.counts - before
        return counts["cells_recomputed"] / max(1, counts["cells"])

    def finish(self):
        """Checks that every step is in one clip or one gap, and not in both."""
        self._inbox += [End(run) for run in range(len(self.sent))]
        self.settle()
        for sent, clips, gaps in zip(self.sent, self.clips, self.gaps, strict=True):
            recorded = [stamps[0].time_ns for clip in clips for stamps in clip.stamps]
            assert recorded == sorted(set(recorded))
            assert len(recorded) + sum(gap.frames for gap in gaps) == sent
            missing = set(range(sent)) - set(recorded)
            assert all(any(gap.since_ns <= step <= gap.until_ns for gap in gaps) for step in missing)
        return self
