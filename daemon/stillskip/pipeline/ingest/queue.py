"""One camera's bounded queue to the device. A file waits for room.

A live camera first thins its steady movement, and drops its oldest step only if the queue fills all the same.
Steps wait here as the decoder left them, so one that is thinned or dropped has not been converted or scaled.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stillskip.config import Camera
from stillskip.models import Family
from stillskip.pipeline.ingest.picture import Picture
from stillskip.pipeline.messages import Announce, Begin, CellChange, End, Rules, Stamp, frames_lost
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Gap, Offline
from stillskip.regions import Region

_STEPS_WAITING, _STEPS_SENT = 256, 64  # of any kind: an unchanged step is only a few numbers
_BURST_STEPS, _BURST_BYTES = 64, 128 * 2**20
# How long a step may wait for the device before it is thinned: at first, and while that has happened lately. The first
# spares the bursts that an idle machine gets through, and the second keeps what is encoded fresh.
_THIN_AFTER_S, _THIN_WHEN_SHORT_AFTER_S, _SHORT_FOR_S = 0.9, 0.3, 30.0
_LONGEST_THINNED_S = 5.0  # of video in a row. To pass over more is to lose frames


@dataclass(frozen=True, slots=True)
class QueuedStep:
    """A step that waits for the device, not yet scaled."""

    stamps: tuple[Stamp, ...]
    rules: Rules
    change: CellChange | None
    pictures: tuple[Picture, ...]  # only with a change
    privacy: tuple[Region, ...]
    steady_since: float | None = None  # if it may be thinned: its pts, or that of the first thinned step before it
    queued_at: float = field(default_factory=lambda: time.monotonic())


Item = Begin | QueuedStep | Announce | End


class StepQueue:
    """One run's steps and events, in order, until the device has room for them."""

    def __init__(
        self,
        run: int,
        camera: Camera,
        family: Family,
        usage: UsageLog,
        wake: Callable[["StepQueue"], None],
        watched: bool = False,
    ) -> None:
        self.run, self.family, self.usage, self._wake = run, family, usage, wake
        self.camera = camera  # replaced when settings change
        self.closed = False  # it takes nothing more
        self.ended = False  # and all has been taken from it
        self._live, steps_per_s = camera.live, camera.fps / family.frames_per_step
        # In changed steps. Two seconds of video, but room for the burst in which a keyframe interval arrives.
        self._depth = min(16, max(4, round(2 * steps_per_s))) if self._live else 2
        self._burst = 0  # room beyond that, until a burst of late steps has gone
        self._window = max(2, math.ceil(0.25 * steps_per_s)) if self._live else 3  # sent, and not yet taken up
        self._items: deque[Item] = deque([Begin(run, camera.name, self._live, watched)])
        self._steps = self._pictures = self._steps_sent = self._pictures_sent = 0
        self._held = False
        self._short_until = -math.inf
        self._changed = threading.Condition()
        wake(self)

    @property
    def short(self) -> bool:
        """It has lately been thinned."""
        return time.monotonic() < self._short_until

    def _full(self, slack: int = 0) -> bool:
        depth = self._depth * (2 if self.short else 1)  # what thinning has left tells events
        return self._pictures >= depth + self._burst + slack or self._steps >= _STEPS_WAITING + slack

    def wait_for_room(self) -> None:
        if not self._live:
            with self._changed:
                self._changed.wait_for(lambda: self.closed or not self._full())

    def put(self, step: QueuedStep, late: bool = False) -> None:
        with self._changed:
            if self.closed:
                return
            self._items.append(step)
            self._steps += 1
            if step.pictures:
                self._pictures += 1
                if late and self._burst * sum(picture.nbytes for picture in step.pictures) < _BURST_BYTES:
                    self._burst = min(self._burst + 1, self._pictures, _BURST_STEPS)
                self._thin(step.queued_at, late)
            while self._live and self._full(slack=1):
                self._drop_oldest("overload")
        self._wake(self)

    def announce(self, event: Event) -> None:
        with self._changed:
            if not self.closed:
                self._items.append(Announce(self.run, event))
        self._wake(self)

    def close(self, last: Offline | None) -> None:
        """What is queued is still sent."""
        with self._changed:
            if not self.closed:
                self._items += [Announce(self.run, last), End(self.run)] if last else [End(self.run)]
            self.closed = True
            self._changed.notify_all()
        self._wake(self)

    def hold(self, held: bool) -> None:
        self._held = held
        self._wake(self)

    def discard(self, cause: str) -> None:
        with self._changed:
            while self._steps:
                self._drop_oldest(cause)
        self._wake(self)

    def _thin(self, now_s: float, late: bool) -> None:
        """A steady step that has waited, and that a changed one follows, leaves its cells to that."""
        patience_s = _THIN_WHEN_SHORT_AFTER_S if self.short and not late else _THIN_AFTER_S
        for at in range(len(self._items) - 1):
            step, heir = self._items[at], self._items[at + 1]
            if not (isinstance(step, QueuedStep) and step.change and step.steady_since is not None):
                continue
            if not (isinstance(heir, QueuedStep) and heir.change) or heir.change.fresh:
                continue
            if now_s - step.queued_at < patience_s:
                continue
            steady_since = None if heir.steady_since is None else step.steady_since
            self._items[at + 1] = replace(heir, change=heir.change.after(step.change), steady_since=steady_since)
            self._pictures, self._short_until = self._pictures - 1, now_s + _SHORT_FOR_S
            if step.stamps[0].pts - step.steady_since < _LONGEST_THINNED_S:
                stamps = tuple(replace(stamp, thinned=True) for stamp in step.stamps)
                self._items[at] = replace(step, stamps=stamps, change=None, pictures=())
            else:
                self._steps -= 1
                self._declare_lost(at, step, "overload")
                return

    def _drop_oldest(self, cause: str) -> None:
        """The detector counts on its cells being encoded, so the next step takes them over."""
        steps = ((at, item) for at, item in enumerate(self._items) if isinstance(item, QueuedStep))
        (at, dropped), following = next(steps), next(steps, None)
        self._steps -= 1
        self._pictures -= bool(dropped.pictures)
        if dropped.change and following:
            place, heir = following
            if heir.change:  # it is now the first to show what was dropped, and so is not to be thinned
                self._items[place] = replace(heir, change=heir.change.after(dropped.change), steady_since=None)
            else:  # it looks like the dropped step
                self._items[place] = replace(heir, change=dropped.change, pictures=dropped.pictures)
                self._pictures += 1
        self._declare_lost(at, dropped, cause)

    def _declare_lost(self, at: int, dropped: QueuedStep, cause: str) -> None:
        """A gap takes its place, or the one before it grows."""
        self.usage.drop(cause, len(dropped.stamps))
        gap, before = frames_lost(cause, dropped.stamps), self._items[at - 1] if at else None
        if isinstance(before, Announce) and isinstance(before.event, Gap) and before.event.cause == cause:
            self._items[at - 1] = Announce(self.run, before.event.joined(gap))
            del self._items[at]
        else:
            self._items[at] = Announce(self.run, gap)

    def _may_send(self, step: QueuedStep) -> bool:
        if (self._held and not self.closed) or self._steps_sent >= _STEPS_SENT:
            return False
        window = 1 if self.short else self._window  # what is sent cannot be thinned
        return not step.pictures or self._pictures_sent < window

    def take(self) -> Item | None:
        """The next item, if the device has room for it."""
        with self._changed:
            if not self._items:
                return None
            # A gap waits with the step behind it, so that further drops can join it.
            first = self._items[0]
            lost = isinstance(first, Announce) and isinstance(first.event, Gap) and len(self._items) > 1
            step = self._items[1] if lost else first
            if isinstance(step, QueuedStep) and not self._may_send(step):
                return None
            self._items.popleft()
            if isinstance(first, QueuedStep):
                self._steps, self._steps_sent = self._steps - 1, self._steps_sent + 1
                if first.pictures:
                    self._pictures, self._pictures_sent = self._pictures - 1, self._pictures_sent + 1
                    self._burst = min(self._burst, self._pictures)
                self._changed.notify_all()
            self.ended = isinstance(first, End)
            return first

    def taken(self, with_picture: bool) -> None:
        with self._changed:
            self._steps_sent -= 1
            self._pictures_sent -= with_picture
