"""One run's way through the device: from its inbox, over its track, to its assembly."""

import math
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
        self.served = 0  # patches, on the scheduler's clock
        self.short_since: float | None = None  # from when every batch with it has run out of memory
        self._said_uncached = False
        self._track: Track | None = None
        self._picture: SharedBlock | None = None  # the latest, which unchanged steps look like
        self._shape = (0, 0)
        self._fresh = False  # it outlasts a step that is dropped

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

    @property
    def cost(self) -> int:
        """Of the step that waits for the tower, in patches. 0 if none does."""
        step = self.inbox[0] if self.inbox else None
        if not isinstance(step, messages.Step) or self.discarding or len(self.assembly.backlog) >= _BACKLOG:
            return 0
        if step.change is None:
            cells = 0 if self._track and self._track.rows else math.prod(self._shape)
        else:
            mask = step.change.recompute
            cells = mask.size if self._whole(step.change) else int(np.count_nonzero(mask))
        return self._encoder.runner.cost(cells) if cells else 0

    def update(self) -> Update:
        """For the step that waits for the tower. Afterwards call `finish_step`, or else `forget_rows`."""
        step = self.inbox[0]
        assert isinstance(step, messages.Step)
        if step.change and step.change.fresh:
            self.forget_rows()
        if self._track is None:
            shape = step.change.recompute.shape if step.change else self._shape
            self._track = self._encoder.track(shape, reuse=False)
        if step.change is None or self._whole(step.change):
            cells = np.arange(self._track.grid.cells)
        else:
            cells = np.flatnonzero(step.change.recompute)
        if step.rules.reuse and not self._track.cached:
            self._ask_for_cache(self._track)
        picture = step.picture or self._picture
        assert picture is not None
        return Update(self._track, self.link.memory.array(picture), cells)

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
        step = self.inbox.popleft()
        assert isinstance(step, messages.Step)
        self.link.replies.append(messages.Taken(self.run, with_picture=step.picture is not None))
        if step.change:
            self._shape = step.change.recompute.shape
            self._fresh |= step.change.fresh
            self._hold(step.picture)
        return step

    def finish_step(self, recomputed: int) -> None:
        step, track = self._take_step(), self._track
        assert track is not None and track.rows is not None
        changed = step.change.changed.ravel() if step.change else np.zeros(track.grid.cells, bool)
        self.usage.count(cells=track.grid.cells, cells_recomputed=recomputed)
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
