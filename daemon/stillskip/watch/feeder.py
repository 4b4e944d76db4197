"""Gives a tracker one live camera's steps: from early frames where it can, and the newest first when it is behind."""

import math
import time

from stillskip.errors import RecordError
from stillskip.records import Record, parse_id
from stillskip.units import NS
from stillskip.watch import metrics
from stillskip.watch.job import WorkerContext
from stillskip.watch.notices import Notices
from stillskip.watch.steps import StepBuilder, WatchedStep
from stillskip.watch.tail import Tail, TailEntry
from stillskip.watch.tracker import Outage, RecordDone, Tracker

BEHIND_S = 10.0  # of work, at the recent pace
_SILENT_S = 60.0  # beyond two clips, without a record or an early frame: then the daemon is gone
_PACE_DECAY = 0.95  # per step


def _max_silence_s(latest: Record | None) -> float:
    if latest is None or latest.meta.get("clock") == "file":
        return math.inf
    return _SILENT_S + 2 * max(latest.grid[0], 8) * latest.second_per_grid_t


class Feeder:
    """The pump from a camera's `Tail` to its `Tracker`, which skips ahead when the worker is too far behind."""

    def __init__(self, context: WorkerContext, source: str, tail: Tail, tracker: Tracker, notices: Notices) -> None:
        self._store, self._source, self._notices = context.store, source, notices
        self._tail, self._tracker = tail, tracker
        self._steps = StepBuilder(context.reader.resolve)
        self.at_clip_end = False  # the last step came in a record, so the next is a whole clip away
        self._busy_s, self._done = 0.0, 2.0  # lately: the LLM's time, and the steps that it was for
        self._heard_at, self._max_silence_s = time.monotonic(), _max_silence_s(context.reader.latest(source))
        self._epoch: int | None = None

    def spent(self, busy_s: float, steps: int) -> None:
        self._busy_s, self._done = self._busy_s * _PACE_DECAY**steps + busy_s, self._done * _PACE_DECAY**steps + steps

    def _add(self, steps: list[WatchedStep]) -> None:
        outages = self._tail.outages
        for step in steps:
            while outages and step.time_ns > outages[0].time_ns and self._begins_epoch(step):
                self._tracker.items.append(outages.popleft())
            self._tracker.items.append(step)
            self._epoch = step.epoch

    def _begins_epoch(self, step: WatchedStep) -> bool:
        return step.epoch != self._epoch or step.time_ns > self._tail.outages[0].time_ns + 5 * NS

    def _add_clip(self, clip: TailEntry, first: int = 0) -> None:
        try:
            steps = self._steps.of_record(clip.record, first) if clip.record else []
        except RecordError as error:
            self._notices.dead_letter(clip.entry, str(error))
            steps = []
        if clip.record is None:
            self._steps.skip()
        self._add(steps)
        self.at_clip_end |= bool(steps)
        self._tracker.items.append(RecordDone(clip.entry))

    def _add_early_frames(self, all_read: bool) -> None:
        early_frames = self._tail.early_frames
        for early_frame in list(early_frames):
            if self._steps.follows(early_frame, all_read):
                self._add(self._steps.of_early_frame(early_frame))
                self.at_clip_end = False
            if self._steps.is_past(early_frame):
                early_frames.remove(early_frame)

    def _too_far_behind(self, first: Record) -> str | None:
        """The newest record's id, if the work up to its end would take too long. A file is in no hurry."""
        newest = self._store.newest(self._source) or first.id
        waiting_s = (parse_id(newest)[0] - parse_id(first.id)[0]) / 1000
        metrics.LAG.labels(self._source).set(waiting_s)
        steps = waiting_s / max(first.second_per_grid_t, 1e-3) + first.grid[0]
        behind = steps * self._busy_s / self._done > BEHIND_S and first.meta.get("clock") != "file"
        return newest if behind and steps > 1 else None

    def _skip_to(self, newest: str, first: Record) -> None:
        items, last = self._tracker.items, self._steps.last
        waiting = [item.time_ns for item in items if isinstance(item, WatchedStep)]
        since_ns = min([*waiting, max(first.time_ns[0], last.time_ns if last else 0)])
        clip = self._tail.jump(newest) or TailEntry(newest, None)
        until_ns = clip.record.time_ns[-1] if clip.record else parse_id(newest)[0] * 10**6
        if until_ns > since_ns:
            self._notices.skipped(since_ns, until_ns, "behind")
            self._steps.skip()
        self._add_clip(clip, clip.record.grid[0] - 1 if clip.record else 0)

    def feed(self, most: int) -> bool:
        """Reads up to so many of each kind, and waits briefly if there is nothing. False if there still is not."""
        tail, items = self._tail, self._tracker.items
        clips, before, self.at_clip_end = tail.read(most), len(items), False
        first = next((clip.record for clip in clips if clip.record), None)
        if first and (newest := self._too_far_behind(first)):
            self._skip_to(newest, first)
            clips = []
        for clip in clips:
            self._add_early_frames(all_read=False)
            self._add_clip(clip)
        self._add_early_frames(tail.caught_up)
        self.at_clip_end &= tail.caught_up
        if first:
            self._max_silence_s = _max_silence_s(first)
        if first or len(items) > before:  # under overload a clip stays open for long, and its early frames still come
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > self._max_silence_s:
            self._heard_at, last = math.inf, self._steps.last
            tail.outages.append(Outage(last.time_ns if last else time.time_ns(), "its daemon is silent"))
        while tail.outages and tail.caught_up:
            items.append(tail.outages.popleft())
        return len(items) > before
