"""Turns one run's encoded steps and events, in order, into clips and events for the node."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stillskip.device.clips import ClipBuilder, EncodedStep, UnprunedClip
from stillskip.device.glimpses import Glimpses
from stillskip.device.pruning import ClipLost, prune
from stillskip.device.questions import Asking, Fetch, Question
from stillskip.device.rows import RowPool
from stillskip.messages.device import Clip, Glimpse, Place
from stillskip.messages.steps import Announce, End, frames_lost
from stillskip.records.events import Event, Gap, Offline
from stillskip.units import NS
from stillskip.usage import UsageLog

_LONGEST_UNREPORTED_NS = 5 * NS  # of lost frames, while no clip is open
_NO_INDEX, _NO_ROWS = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)


class CloseClip:
    """An order to send the open clip as it is, which frees its rows."""


class Assembly:
    """One run's clips in the making."""

    def __init__(
        self, run: int, pool: RowPool, usage: UsageLog, send: Callable[[Clip | Glimpse | Announce], None]
    ) -> None:
        self._run, self._pool, self._usage, self._send = run, pool, usage, send
        self.builder, self.glimpses = ClipBuilder(pool), Glimpses()
        self.backlog: deque[EncodedStep | Event | End | CloseClip] = deque()
        self.question: Question | None = None  # nothing moves until it is answered
        self.asked_at = 0.0
        self.ended = False
        self.clips_lost = 0
        self._work: Asking[None] | None = None
        self._epoch = self._seq = 0
        self._loss: Gap | None = None
        self._resumes = False  # the next step comes after lost frames

    def add(self, item: EncodedStep | Event | End | CloseClip) -> None:
        self.backlog.append(item)
        if self._work is None:
            self._work = self._work_through_backlog()
            self.answer(None)

    def answer(self, answer: np.ndarray | None) -> None:
        assert self._work is not None
        try:
            self.question, self.asked_at = self._work.send(answer), time.monotonic()
        except StopIteration:
            self._work = self.question = None

    def _work_through_backlog(self) -> Asking[None]:
        while self.backlog:
            match item := self.backlog.popleft():
                case EncodedStep():
                    yield from self._step(item)
                case Gap(frames=int()):
                    self._lose(item)
                case CloseClip():
                    yield from self._flush()
                case End():
                    yield from self._flush()
                    self.ended = True
                case _:
                    if isinstance(item, Offline):
                        yield from self._flush()
                    self._send(Announce(self._run, item))

    def _step(self, step: EncodedStep) -> Asking[None]:
        epoch = step.stamps[0].epoch
        if self._resumes:
            step, self._resumes = replace(step, stamps=(replace(step.stamps[0], resumed=True), *step.stamps[1:])), False
        if step.fresh or epoch != self._epoch:
            yield from self._flush()
        if epoch != self._epoch:
            self._epoch, self._seq = epoch, 0
        clips = yield from self.builder.add(step)
        if place := self.glimpses.place(step, self.builder.steps or clips[-1].steps):
            yield from self._glimpse(step, place)
        for clip in clips:
            yield from self._emit(clip)

    def _glimpse(self, step: EncodedStep, place: Place) -> Asking[None]:
        if (rows := (yield Fetch(step.rows.index))) is not None:
            changed, index = [int(np.count_nonzero(step.changed))], np.arange(len(rows))
            whole = Clip(self._run, self._seq, step.rules, step.shape, [step.stamps], changed, index, rows)
            self._send(Glimpse(self._run, whole, place))

    def _flush(self) -> Asking[None]:
        """Nothing is compared across this."""
        clips, self.builder = self.builder.flush(), ClipBuilder(self._pool)
        for clip in clips:
            yield from self._emit(clip)
        self._report_loss()

    def _emit(self, clip: UnprunedClip) -> Asking[None]:
        self._report_loss()
        steps, seq = clip.steps, self._seq
        self._seq += 1
        try:
            index, rows = (_NO_INDEX, _NO_ROWS) if clip.still else (yield from self._retained(steps))
        except ClipLost as lost:
            return self._drop(steps, seq, cause=lost.args[0])
        stamps, changed = [step.stamps for step in steps], [int(np.count_nonzero(step.changed)) for step in steps]
        self._send(Clip(self._run, seq, steps[-1].rules, steps[-1].shape, stamps, changed, index, rows))

    @staticmethod
    def _retained(steps: list[EncodedStep]) -> Asking[tuple[np.ndarray, np.ndarray]]:
        places = np.array([step.rows.index for step in steps])
        index = yield from prune(places, np.array([step.changed for step in steps]), steps[-1].rules)
        if (rows := (yield Fetch(places.ravel()[index]))) is None:
            raise ClipLost("out_of_memory")
        return index, rows

    def _drop(self, steps: list[EncodedStep], seq: int, cause: str) -> None:
        stamps = tuple(stamp for step in steps for stamp in step.stamps)
        self._usage.drop(cause, len(stamps))
        self._send(Announce(self._run, replace(frames_lost(cause, stamps), first_seq=seq, last_seq=seq)))
        self.builder.forget_base()
        self.clips_lost += 1

    def _lose(self, gap: Gap) -> None:
        """Lost frames go out as one event per clip, not one per frame."""
        self._resumes = True
        if self._loss and self._loss.cause != gap.cause:
            self._report_loss()
        self._loss = self._loss.joined(gap) if self._loss else gap
        if not self.builder.steps and self._loss.until_ns - self._loss.since_ns >= _LONGEST_UNREPORTED_NS:
            self._report_loss()

    def _report_loss(self) -> None:
        if self._loss:
            self._send(Announce(self._run, self._loss))
        self._loss = None
