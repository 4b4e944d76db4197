"""Gives a tracker one live camera's steps: from early frames where it can. It says when it is too far behind."""

import math
import time

from stillskip.errors import RecordError
from stillskip.records import Record, parse_id
from stillskip.units import NS
from stillskip.watch import metrics
from stillskip.watch.items import HOLE_NS, Outage, RecordDone
from stillskip.watch.job import WorkerContext
from stillskip.watch.notices import Notices
from stillskip.watch.steps import StepBuilder, WatchedStep
from stillskip.watch.tail import Tail, TailEntry
from stillskip.watch.tracker import Tracker

BEHIND_S = 10.0  # of work at the recent pace, or without any progress
_WORTH_A_JUMP_S = 6.0  # of video, after a time without progress
_SILENT_S = 60.0  # beyond two clips, without a record or an early frame: then the daemon is gone
_PACE_DECAY = 0.95  # per step


def _max_silence_s(latest: Record | None) -> float:
    if latest is None or latest.meta.get("clock") == "file":
        return math.inf
    return _SILENT_S + 2 * max(latest.grid[0], 8) * latest.second_per_grid_t


def is_worth_a_jump(waiting_s: float, stalled_s: float) -> bool:
    return stalled_s > BEHIND_S and waiting_s > _WORTH_A_JUMP_S


class Pace:
    """The LLM's time for each of a camera's steps, lately."""

    def __init__(self) -> None:
        self._busy_s, self._steps = 0.0, 2.0

    def spent(self, busy_s: float, steps: int) -> None:
        decay = _PACE_DECAY**steps
        self._busy_s, self._steps = self._busy_s * decay + busy_s, self._steps * decay + steps

    def work_s(self, steps: float) -> float:
        return steps * self._busy_s / self._steps


class FellBehind(Exception):
    """The newest video should be judged before the rest."""


class Feeder:
    """The pump from a camera's `Tail` to its `Tracker`."""

    def __init__(
        self, context: WorkerContext, source: str, tail: Tail, tracker: Tracker, notices: Notices, pace: Pace
    ) -> None:
        self._reader, self._source, self._notices = context.recent, source, notices
        self._tail, self._tracker, self._pace, self._llms = tail, tracker, pace, context.llms
        self.steps = StepBuilder(context.recent.resolve)
        self.at_clip_end = False  # the last step came in a record, so the next is a whole clip away
        self._heard_at = self._fed_at = time.monotonic()
        self._max_silence_s: float | None = None
        self._offline_at = math.inf  # when an outage was read
        self._epoch: int | None = None

    def _add(self, steps: list[WatchedStep]) -> None:
        outages = self._tail.outages
        for step in steps:
            while outages and step.time_ns > outages[0].time_ns and self._begins_epoch(step):
                if (outage := outages.popleft()).lasts_until(step):
                    self._tracker.items.append(outage)
            self._tracker.items.append(step)
            self._epoch = step.epoch

    def _begins_epoch(self, step: WatchedStep) -> bool:
        return step.epoch != self._epoch or step.time_ns > self._tail.outages[0].time_ns + 5 * NS

    def _add_clip(self, clip: TailEntry) -> None:
        if clip.record and "thinned" in clip.record.meta:
            self._llms.note_thinning()
        try:
            steps = self.steps.of_record(clip.record) if clip.record else None
        except RecordError as error:
            self._notices.dead_letter(clip.entry, str(error))
            steps = None
        if steps is None:
            self.steps.skip()
        self._add(steps or [])
        self.at_clip_end |= bool(steps)
        self._tracker.items.append(RecordDone(clip.entry, "set_aside" if steps is None else None))

    def _add_early_frames(self, after: str, all_read: bool) -> None:
        early_frames = self._tail.early_frames
        for early_frame in list(early_frames):
            if self.steps.follows(early_frame, all_read):
                self._add(self.steps.of_early_frame(early_frame, after))
                self.at_clip_end = False
            if self.steps.is_past(early_frame):
                early_frames.remove(early_frame)

    def _too_far_behind(self, first: Record, stalled_s: float) -> bool:
        """A file is in no hurry."""
        newest = self._tail.after if self._tail.caught_up else self._reader.store.newest(self._source) or first.id
        waiting_s = (parse_id(newest)[0] - parse_id(first.id)[0]) / 1000
        metrics.LAG.labels(self._source).set(waiting_s)
        steps = waiting_s / max(first.second_per_grid_t, 1e-3) + first.grid[0]
        behind = self._pace.work_s(steps) > BEHIND_S or is_worth_a_jump(waiting_s, stalled_s)
        return behind and waiting_s > 0 and first.meta.get("clock") != "file"

    def _is_silent(self) -> bool:
        if (silent_s := time.monotonic() - self._heard_at) <= _SILENT_S:
            return False
        self._max_silence_s = self._max_silence_s or _max_silence_s(self._reader.latest(self._source))
        return silent_s > self._max_silence_s

    def _confirm_outages(self) -> None:
        """Once no step has followed them for long enough."""
        tail, now_s = self._tail, time.monotonic()
        self._offline_at = min(self._offline_at, now_s) if tail.outages else math.inf
        while tail.outages and tail.caught_up and now_s - self._offline_at > HOLE_NS / NS:
            self._tracker.items.append(tail.outages.popleft())

    def feed(self, most: int, may_jump: bool) -> bool:
        """Reads up to so many of each kind. False if there was nothing."""
        tail, items, after = self._tail, self._tracker.items, self._tail.after
        clips, before, self.at_clip_end = tail.read(most), len(items), False
        first = next((clip.record for clip in clips if clip.record), None)
        behind = first is not None and self._too_far_behind(first, time.monotonic() - self._fed_at)
        if tail.trimmed or (behind and may_jump):
            raise FellBehind
        for clip in clips:
            self._add_early_frames(after, all_read=False)
            self._add_clip(clip)
            after = clip.entry
        self._add_early_frames(after, tail.caught_up)
        self.at_clip_end &= tail.caught_up
        if first:
            self._max_silence_s = _max_silence_s(first)
        if first or len(items) > before:  # under overload a clip stays open for long, and its early frames still come
            self._heard_at = self._fed_at = time.monotonic()
        elif self._is_silent():
            self._heard_at, last = math.inf, self.steps.last
            items.append(Outage(last.time_ns if last else time.time_ns(), "its daemon is silent"))
        self._confirm_outages()
        return len(items) > before
