"""A record's `meta`, as docs/records.md defines it. At run time it is a plain dictionary, and may hold more keys."""

from typing import NotRequired, TypedDict

from stillskip.units import NS


class Meta(TypedDict):
    """All of a record but its rows."""

    camera: str
    epoch: int
    seq: int
    model: str
    revision: str
    family: str
    preprocess: str
    dtype: str
    width: int
    hidden: int
    levels: int
    grid: list[int]
    grid_thw: list[int]
    merge: int
    frame_size: list[int]
    index: list[int]
    counts: list[int]
    total: int
    changed: list[int]
    mode: str
    ratio: float
    fps: float
    pts: list[float]
    time_ns: list[int]
    clock: str
    frame_times: list[list[float]]
    frames_per_step: int
    second_per_grid_t: float
    max_error: NotRequired[float]  # the first two releases had no repairs
    geometry: NotRequired[str]  # nor this
    unseen: NotRequired[list[int]]
    blind: NotRequired[list[str | None]]  # for each step, why its picture shows nothing
    resumed: NotRequired[list[int]]
    thinned: NotRequired[list[int]]  # the steps that repeat the one before, because the device was short
    priority: NotRequired[int]  # the camera's, unless it is 0
    same_hash: NotRequired[str]
    # These are known only when the record is written.
    same_as: NotRequired[str]
    previous: NotRequired[str]
    missed: NotRequired[int]
    # Only in an early frame: the id that its record will have; the steps just before it, each a pts and a time_ns, that
    # held nothing new; and the pts of the step before those, unless there is none in the epoch.
    entry: NotRequired[str]
    unchanged: NotRequired[list[tuple[float, int]]]
    thinned_pts: NotRequired[list[float]]  # of those of them that were thinned
    after: NotRequired[float]


def end_ns(meta: Meta, step: int = -1) -> int:
    """When the last frame of a clip was taken, or that of one of its steps."""
    times = meta["frame_times"][step]
    return meta["time_ns"][step] + round((times[-1] - times[0]) * NS)
