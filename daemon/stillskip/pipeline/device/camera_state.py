"""One run's way through the device: from its inbox, over its track, to its assembly."""

import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from stillskip.pipeline import messages
from stillskip.pipeline.device.assembly import Assembly
from stillskip.pipeline.device.clips import EncodedStep
from stillskip.pipeline.device.encoder import Encoder, Track, Update
from stillskip.pipeline.device.links import Link
from stillskip.pipeline.device.ops import Answer
from stillskip.pipeline.messages.shared import SharedBlock
from stillskip.pipeline.usage import UsageLog
from stillskip.runtime import log

_BACKLOG = 4  # steps that the tower may be ahead of the assembly


class CameraState:
    """One run on the device."""

    def __init__(
        self,
        begin: messages.Begin,
        link: Link,
        encoder: Encoder,
        send: Callable[[messages.Clip | messages.EarlyFrame | messages.Announce], None],
    ) -> None:
        self.run, self.camera, self.live, self.link = begin.run, begin.camera, begin.live, link
        self._encoder = encoder
        self.usage = UsageLog()
        self.assembly = Assembly(begin.run, encoder.memory.rows, self.usage, send)
        self.assembly.early_frames.watched = begin.watched
        self.inbox: deque[messages.Step | messages.Announce | messages.End] = deque()
        self.discarding: str | None = None  # the cause for which steps are dropped, not encoded
        self.priority = 0
        self.served = 0  # patches, on the scheduler's clock for that priority
        self.waiting_since = 0.0  # of the first in the inbox
        self.short_since: float | None = None  # from when every batch with it has run out of memory
        self._said_uncached = False
        self._track: Track | None = None
        self._picture: SharedBlock | None = None  # the latest, which unchanged steps look like
        self._shape = (0, 0)
        self._chosen: np.ndarray | None = None  # of the step that waits for the tower
        self._fresh = False  # it outlasts a step that is dropped

    def put(self, message: messages.Step | messages.Announce | messages.End) -> None:
        if isinstance(message, messages.Step) and message.rules.priority != self.priority:
            self.priority, self.served = message.rules.priority, 0
        if not self.inbox:
            self.waiting_since = time.monotonic()
        self.inbox.append(message)

    def forget_rows(self) -> None:
        """They are lost or unsound. The next step is encoded whole."""
        if self._track:
            self._encoder.release(self._track)
        self._track = None

    def answer(self, answer: Answer | None) -> None:
        """To the assembly's operation."""
        lost = self.assembly.clips_lost
        self.assembly.answer(answer)
        if self.assembly.clips_lost > lost:
            self.forget_rows()

    def advance(self) -> None:
        """Passes on all that needs no tower."""
        while self.inbox and self.assembly.op is None:
            item = self.inbox[0]
            if isinstance(item, messages.Announce):
                self.assembly.add(item.event)
            elif isinstance(item, messages.End):
                self.forget_rows()
                self._hold(None)
                self.assembly.add(item)
            elif self.discarding:
                self.drop_step(self.discarding)
                continue
            elif item.change is None and self._track and self._track.rows:
                self.finish_step(recomputed=0)
                continue
            else:
                return
            self.inbox.popleft()

    def _whole(self, change: messages.CellChange) -> bool:
        sound = self._track is not None and self._track.rows is not None and self._track.cached
        return not sound or change.fresh

    def _choose(self, step: messages.Step, track: Track) -> np.ndarray:
        """Bool `[cells, patches in a cell]`, for a step that need not be whole."""
        assert step.change is not None
        if self._chosen is None:
            per_cell = self._encoder.tower.per_cell
            change, hurried = step.change, step.hurried_since is not None
            self._chosen = track.ledger.choose(change, hurried) if track.ledger else change.patches_of(per_cell)
        return self._chosen

    @property
    def hurried_since(self) -> float | None:
        """Of the step that waits for the tower."""
        return step.hurried_since if isinstance(step := self.inbox[0], messages.Step) else None

    @property
    def cost(self) -> int:
        """Of the step that waits for the tower, in patches. 0 if none does."""
        step, track, per_cell = self.inbox[0] if self.inbox else None, self._track, self._encoder.tower.per_cell
        if not isinstance(step, messages.Step) or self.discarding or len(self.assembly.backlog) >= _BACKLOG:
            return 0
        if step.change is None:
            patches = 0 if track and track.rows else math.prod(self._shape) * per_cell
        elif track is None or self._whole(step.change):
            patches = step.change.recompute.size * per_cell
        elif step.change.drift and track.ledger and track.ledger.unweighed:
            return 0  # a GPU is still on the step before. Not to wait would make the choice depend on timing
        else:
            patches = int(np.count_nonzero(self._choose(step, track)))
        return self._encoder.runner.cost(patches) if patches else 0

    def update(self) -> Update:
        """For the step that waits for the tower. Afterwards call `finish_step`, or else `forget_rows`."""
        step = self.inbox[0]
        assert isinstance(step, messages.Step)
        if step.change and step.change.fresh:
            self.forget_rows()
        if self._track is None:
            shape = step.change.recompute.shape if step.change else self._shape
            self._track = self._encoder.track(shape, reuse=False)
        track, block = self._track, step.picture or self._picture
        assert block is not None
        picture = self.link.memory.array(block)
        if step.change and not self._whole(step.change):
            chosen = self._choose(step, track)
            patches = chosen if track.ledger else None
            return Update(track, picture, np.flatnonzero(chosen.any(1)), patches, step.change.drift)
        if step.rules.reuse and self._encoder.family.has_cache and not track.cached:
            self._ask_for_cache(track)
        return Update(track, picture, np.arange(track.grid.cells))

    def _ask_for_cache(self, track: Track) -> None:
        """With every step that is whole for want of one, since memory may have come free."""
        self._encoder.give_cache(track)
        if not track.cached and not self._said_uncached:
            self._said_uncached = True
            log.warning("cache_bytes is used up, so this camera's changed steps are encoded whole", camera=self.camera)

    def _hold(self, picture: SharedBlock | None) -> None:
        if self._picture:
            self.link.replies.append(messages.Free(self._picture))
        self._picture = picture

    def _take_step(self) -> messages.Step:
        step, self._chosen = self.inbox.popleft(), None
        assert isinstance(step, messages.Step)
        self.link.replies.append(messages.Taken(self.run, with_picture=step.picture is not None))
        if step.change:
            self.waiting_since = time.monotonic()
            self._shape = step.change.recompute.shape
            self._fresh |= step.change.fresh
            self._hold(step.picture)
        return step

    def finish_step(self, recomputed: int) -> None:
        step, track = self._take_step(), self._track
        assert track is not None and track.rows is not None
        changed = step.change.changed.ravel() if step.change else np.zeros(track.grid.cells, bool)
        self.usage.count(cells=track.grid.cells, cells_recomputed=recomputed)
        if step.stamps[0].thinned:
            self.usage.count(frames_thinned=len(step.stamps))
        fresh, self._fresh = self._fresh, False
        dynamic = step.change is not None and step.change.dynamic
        self.assembly.add(EncodedStep(step.stamps, step.rules, self._shape, track.rows, changed, fresh, dynamic))

    def drop_step(self, cause: str) -> None:
        step = self._take_step()
        self.usage.drop(cause, len(step.stamps))
        self.forget_rows()
        self.assembly.add(messages.frames_lost(cause, step.stamps))

    def break_off(self) -> None:
        """Its ingest process is gone. What is encoded goes out, and the supervisor accounts for the rest."""
        self.inbox = deque([messages.End(self.run)])
