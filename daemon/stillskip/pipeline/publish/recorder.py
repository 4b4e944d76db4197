"""Makes a camera's clips into hashed records, and keeps its coverage whole when a run breaks off."""

import time
from typing import Protocol

import numpy as np

from stillskip.config import Camera
from stillskip.errors import StillskipError
from stillskip.pipeline.messages import Clip, EarlyFrame, Loaded
from stillskip.pipeline.publish.sequencer import StreamState
from stillskip.pipeline.usage import UsageLog
from stillskip.records import DTYPES, Event, Gap, Jpeg, Meta, Offline, Online, Record, event_data, next_id
from stillskip.records.hashing import record_hash
from stillskip.runtime import log


class Outlet(Protocol):
    """Where a camera's records and events go. No call blocks."""

    camera: Camera | None
    usage: UsageLog
    streams: StreamState
    problem: StillskipError | None
    tried: bool
    """By now `problem` says whether another daemon has the name."""

    @property
    def waiting(self) -> int: ...

    @property
    def waiting_bytes(self) -> int: ...

    @property
    def congested(self) -> bool:
        """A file should wait."""

    def publish(self, record: Record) -> None: ...

    def picture(self, picture: Jpeg) -> None: ...

    def early_frame(self, record: Record) -> None: ...

    def announce(self, event: Event) -> None: ...

    def lost_records(self) -> bool:
        """True once after a loss, so that no still record refers to what may be missing."""

    def close(self) -> None: ...


def clip_meta(clip: Clip, camera: Camera, model: Loaded) -> Meta:
    family, steps, (rows, columns) = model.family, len(clip.stamps), clip.shape
    width, height = columns * family.cell, rows * family.cell
    firsts = [stamps[0] for stamps in clip.stamps]
    by_camera = all(stamp.by_camera for stamp in firsts)
    meta = Meta(
        camera=camera.name,
        epoch=firsts[0].epoch,
        seq=clip.seq,
        model=model.model,
        revision=model.revision,
        family=family.name,
        preprocess=family.preprocessing(width, height),
        dtype=model.row_dtype,
        width=family.width,
        hidden=family.hidden,
        levels=family.levels,
        grid=[steps, rows, columns],
        grid_thw=[steps, rows * family.merge, columns * family.merge],
        merge=family.merge,
        frame_size=[width, height],
        index=clip.index.tolist(),
        counts=np.bincount(clip.index // (rows * columns), minlength=steps).tolist(),
        total=steps * rows * columns,
        changed=clip.changed,
        mode=clip.rules.mode,
        ratio=clip.rules.ratio,
        max_error=clip.rules.max_error,
        geometry=clip.rules.geometry,
        fps=camera.fps,
        pts=[stamp.pts for stamp in firsts],
        time_ns=[stamp.time_ns for stamp in firsts],
        clock="camera" if by_camera else "host" if camera.live else "file",
        # Adding 0.0 turns -0.0 into 0.0, which hashes differently.
        frame_times=[[round(stamp.pts - firsts[0].pts, 6) + 0.0 for stamp in stamps] for stamps in clip.stamps],
        frames_per_step=family.frames_per_step,
        second_per_grid_t=family.frames_per_step / camera.fps,
    )
    if resumed := [step for step, stamp in enumerate(firsts) if stamp.resumed]:
        meta["resumed"] = resumed
    if thinned := [step for step, stamp in enumerate(firsts) if stamp.thinned]:
        meta["thinned"] = thinned
    if clip.rules.priority:
        meta["priority"] = clip.rules.priority
    if any(stamp.blind for stamp in firsts):
        meta["blind"] = [stamp.blind for stamp in firsts]
    if camera.decode == "lazy":
        meta["unseen"] = [step for step, stamps in enumerate(clip.stamps) if not all(stamp.seen for stamp in stamps)]
    return meta


def _rows(clip: Clip, model: Loaded) -> np.ndarray:
    return clip.rows.reshape(-1).view(DTYPES[model.row_dtype]).reshape(-1, model.family.width)


class Recorder:
    """The maker of one camera's records and events."""

    def __init__(self, camera: Camera, outlet: Outlet) -> None:
        self._camera, self._outlet = camera, outlet
        self.published_ns = 0  # the last frame that is in a record
        self.closed = False  # the final `offline` is out
        self._online: Online | None = None
        self._offline = False
        self._last_full = ""

    def record(self, clip: Clip, model: Loaded) -> None:
        meta = clip_meta(clip, self._camera, model)
        rows = _rows(clip, model)
        if not len(rows):
            meta["same_hash"] = self._last_full
        record = Record("", record_hash(meta, rows), meta, rows, clip.repairs)
        if len(rows):
            self._last_full = record.hash
        self.published_ns = clip.stamps[-1][-1].time_ns
        self._outlet.publish(record)

    def early_frame(self, early_frame: EarlyFrame, model: Loaded) -> None:
        meta, rows, place = (
            clip_meta(early_frame.step, self._camera, model),
            _rows(early_frame.step, model),
            early_frame.place,
        )
        meta["entry"] = next_id(place.first.time_ns, "0-0")
        meta["unchanged"] = [(stamp.pts, stamp.time_ns) for stamp in place.unchanged]
        if thinned := [stamp.pts for stamp in place.unchanged if stamp.thinned]:
            meta["thinned_pts"] = thinned
        if place.after is not None:
            meta["after"] = place.after
        self._outlet.early_frame(Record("", record_hash(meta, rows), meta, rows))

    def announce(self, event: Event) -> None:
        if isinstance(event, Online):
            self._online, self._offline = event, False
        elif isinstance(event, Offline):
            if self._offline and not event.final:  # a new run, of a camera that is still away
                return
            self._online, self._offline, self.closed = None, True, event.final
        elif event.frames:
            log.warning("frames dropped", camera=self._camera.name, **event_data(event))
        self._outlet.announce(event)

    def break_off(self, cause: str, reason: str, final: bool, pictures_since_ns: int | None) -> None:
        """The run's last messages will never come. `pictures_since_ns` says that it had pictures, from when at most."""
        since_ns = self._online.time_ns if self._online else pictures_since_ns
        until_ns = time.time_ns()
        if since_ns is not None:
            since_ns = max(since_ns, self.published_ns)
            if not self._camera.live:  # its time is its own, and how much more of it was read is not known
                until_ns = since_ns
            # A file that is taken up again where it broke off loses nothing.
            if self._camera.live or final:
                self.announce(Gap(cause, min(since_ns, until_ns), until_ns))
        self.announce(Offline(until_ns, reason, final))
