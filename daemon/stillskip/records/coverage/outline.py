"""What the coverage needs to know of a store: each record's times, and where a camera stands."""

import json
from dataclasses import dataclass

from stillskip.records.meta import Meta
from stillskip.units import NS


@dataclass(frozen=True)
class Outline:
    """A record without its rows."""

    id: str
    previous: str
    epoch: int
    seq: int
    frames_ns: list[int]
    resumed: frozenset[int]  # the frames, counted from 0, that come after lost ones
    interval_ns: int  # at which frames are sampled

    @classmethod
    def of(cls, entry: str, meta: Meta) -> "Outline":
        frames_ns: list[int] = []
        resumed = set()
        for step, (time_ns, times) in enumerate(zip(meta["time_ns"], meta["frame_times"], strict=True)):
            if step in meta.get("resumed", ()):
                resumed.add(len(frames_ns))
            frames_ns += [time_ns + round((time - times[0]) * NS) for time in times]
        interval_s = meta["second_per_grid_t"] / meta.get("frames_per_step", 1)
        previous = meta.get("previous", "0-0")
        return cls(entry, previous, meta["epoch"], meta["seq"], frames_ns, frozenset(resumed), round(interval_s * NS))


@dataclass(frozen=True)
class Extent:
    """How far a camera's coverage reaches, at one instant."""

    until_ns: int  # now; 0 for a store that ends with its last record
    last_record: str = "0-0"  # also if it has expired
    last_event: str | None = None  # None: all that there are
    since_ns: int = 0  # nothing earlier is in the coverage
    added_ns: int | None = None  # of a live camera
    began_ns: int | None = None  # the time of its first record or event
    recorded_ns: int = 0  # the end of its last record
    leased: bool = False
    open_ns: int | None = None  # the longest that a live camera's clip stays open

    @classmethod
    def parse(cls, reply: list) -> "Extent":
        """Of the script that `RedisStore.extent` runs."""
        seconds, microseconds, leased, last_record, last_event, cursor, added_ms, open_ms = reply
        written = json.loads(cursor or "{}")
        return cls(
            int(seconds) * NS + int(microseconds) * 1000,
            last_record.decode(),
            last_event.decode(),
            added_ns=int(added_ms) * 10**6 if added_ms else None,
            began_ns=written.get("began_ns", 0) if written else None,
            recorded_ns=written.get("recorded_ns") or (written["until_ns"] if written.get("epoch") else 0),
            leased=bool(leased),
            open_ns=int(open_ms) * 10**6 if open_ms else None,
        )
