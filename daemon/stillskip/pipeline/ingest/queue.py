"""One camera's bounded queue to the device. A live camera drops its oldest step; a file waits.

Steps wait here as the decoder left them, so one that is dropped has not been converted or scaled.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from stillskip.config import Camera
from stillskip.models import Family
from stillskip.pipeline.ingest.picture import Picture
from stillskip.pipeline.messages import Announce, Begin, CellChange, End, Rules, Stamp, frames_lost
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Gap, Offline
from stillskip.regions import Region

_STEPS_WAITING, _STEPS_SENT = 256, 64  # of any kind: an unchanged step is only a few numbers
_BURST_STEPS, _BURST_BYTES = 64, 128 * 2**20


@dataclass(frozen=True, slots=True)
class QueuedStep:
    """A step that waits for the device, not yet scaled."""

    stamps: tuple[Stamp, ...]
    rules: Rules
    change: CellChange | None
    pictures: tuple[Picture, ...]  # only with a change
    privacy: tuple[Region, ...]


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
        self._changed = threading.Condition()
        wake(self)

    def _full(self, slack: int = 0) -> bool:
        return self._pictures >= self._depth + self._burst + slack or self._steps >= _STEPS_WAITING + slack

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

    def _drop_oldest(self, cause: str) -> None:
        """The detector counts on its cells being encoded, so the next step takes them over."""
        steps = ((at, item) for at, item in enumerate(self._items) if isinstance(item, QueuedStep))
        (at, dropped), following = next(steps), next(steps, None)
        self._steps -= 1
        self._pictures -= bool(dropped.pictures)
        if dropped.change and following:
            place, heir = following
            if heir.change:
                self._items[place] = replace(heir, change=heir.change.after(dropped.change))
            else:  # it looks like the dropped step
                self._items[place] = replace(heir, change=dropped.change, pictures=dropped.pictures)
                self._pictures += 1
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
        return not step.pictures or self._pictures_sent < self._window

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
