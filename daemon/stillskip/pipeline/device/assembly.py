"""Turns one run's encoded steps and events, in order, into clips and events for the supervisor."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stillskip.pipeline.device.clips import ClipBuilder, EncodedStep, UnprunedClip
from stillskip.pipeline.device.early_frames import EarlyFrameSelector
from stillskip.pipeline.device.ops import Answer, Asking, Fetch, Fetched, Op
from stillskip.pipeline.device.pruning import ClipLost, prune
from stillskip.pipeline.device.repairs import choose_repairs, is_true, shown
from stillskip.pipeline.device.rows import RowPool, Rows
from stillskip.pipeline.messages import Announce, Clip, EarlyFrame, End, StepPosition, frames_lost
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Gap, Offline, Repairs
from stillskip.records.repairs import INT8_FROM
from stillskip.units import NS

_LONGEST_UNREPORTED_NS = 5 * NS  # of lost frames, while no clip is open
_NO_INDEX, _NO_ROWS = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)


class CloseClip:
    """An order to send the open clip as it is, which frees its rows."""


@dataclass(frozen=True)
class _Base:
    """The last step of the latest record with rows, which is what a still record shows."""

    rows: Rows
    in_int8: bool  # consumers may have some of them in 8 bits only


def _fetch(
    places: np.ndarray, index: np.ndarray, repaired: np.ndarray, in_int8: bool
) -> Asking[tuple[np.ndarray, Repairs | None]]:
    """A clip's retained rows and its repairs, in one operation."""
    kept, dropped = places[index], places[repaired]
    fetched = yield Fetch(kept, dropped) if in_int8 else Fetch(np.concatenate([kept, dropped]))
    if not isinstance(fetched, Fetched):
        raise ClipLost("out_of_memory")
    data = fetched.in_int8 if in_int8 else fetched.rows[len(kept) :]
    return fetched.rows[: len(kept)], Repairs(repaired, in_int8, data) if len(repaired) else None


class Assembly:
    """One run's clips in the making."""

    def __init__(
        self, run: int, pool: RowPool, usage: UsageLog, send: Callable[[Clip | EarlyFrame | Announce], None]
    ) -> None:
        self._run, self._pool, self._usage, self._send = run, pool, usage, send
        self.builder, self.early_frames = ClipBuilder(pool), EarlyFrameSelector()
        self.backlog: deque[EncodedStep | Event | End | CloseClip] = deque()
        self.op: Op | None = None  # nothing moves until it is answered
        self.asked_at = 0.0
        self.ended = False
        self.clips_lost = 0
        self._work: Asking[None] | None = None
        self._epoch = self._seq = 0
        self._base: _Base | None = None  # in adaptive mode
        self._loss: Gap | None = None
        self._resumes = False  # the next step comes after lost frames

    def add(self, item: EncodedStep | Event | End | CloseClip) -> None:
        self.backlog.append(item)
        if self._work is None:
            self._work = self._work_through_backlog()
            self.answer(None)

    def answer(self, answer: Answer | None) -> None:
        assert self._work is not None
        try:
            self.op, self.asked_at = self._work.send(answer), time.monotonic()
        except StopIteration:
            self._work = self.op = None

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
        if place := self.early_frames.place(step, self.builder.steps or clips[-1].steps):
            yield from self._early_frame(step, place)
        for clip in clips:
            yield from self._emit(clip)

    def _early_frame(self, step: EncodedStep, place: StepPosition) -> Asking[None]:
        if isinstance(fetched := (yield Fetch(step.rows.index)), Fetched):
            changed, index, rows = [int(np.count_nonzero(step.changed))], np.arange(len(fetched.rows)), fetched.rows
            whole = Clip(self._run, self._seq, step.rules, step.shape, [step.stamps], changed, index, rows)
            self._send(EarlyFrame(self._run, whole, place))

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
        places, changed = np.array([step.rows.index for step in steps]), np.array([step.changed for step in steps])
        rules, stamps = steps[-1].rules, [step.stamps for step in steps]
        message = Clip(self._run, seq, rules, steps[-1].shape, stamps, changed.sum(1).tolist(), _NO_INDEX, _NO_ROWS)
        try:
            still = clip.still and (yield from self._looks_like_base(places, rules.max_error))
            if not still:
                message = yield from self._with_rows(message, places, changed)
        except ClipLost as lost:
            return self._drop(steps, seq, cause=lost.args[0])
        self._send(message)

    def _looks_like_base(self, places: np.ndarray, max_error: float) -> Asking[bool]:
        base = self._base
        return base is not None and (yield from is_true(places, base.rows.index, max_error, base.in_int8))

    def _with_rows(self, clip: Clip, places: np.ndarray, changed: np.ndarray) -> Asking[Clip]:
        """The clip with the rows that pruning keeps, and with repairs."""
        max_error = clip.rules.max_error
        index, step_distances = yield from prune(places, changed, clip.rules)
        repaired = yield from choose_repairs(places, index, step_distances, bool(changed[1:].any()), max_error)
        rows, repairs = yield from _fetch(places.ravel(), index, repaired, in_int8=max_error >= INT8_FROM)
        self._base = None
        if clip.rules.mode == "adaptive":
            last_step = shown(places, np.concatenate([index, repaired]))[-1]
            self._base = _Base(self._pool.table(last_step), repairs is not None and repairs.in_int8)
        return replace(clip, index=index, rows=rows, repairs=repairs)

    def _drop(self, steps: list[EncodedStep], seq: int, cause: str) -> None:
        stamps = tuple(stamp for step in steps for stamp in step.stamps)
        self._usage.drop(cause, len(stamps))
        self._send(Announce(self._run, replace(frames_lost(cause, stamps), first_seq=seq, last_seq=seq)))
        self.builder.forget_base()
        self._base = None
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
