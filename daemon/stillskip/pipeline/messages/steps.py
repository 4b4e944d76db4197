"""Between an ingest process and the device. A run's messages keep their order, from `Begin` to `End`."""

from dataclasses import dataclass

import numpy as np

from stillskip.pipeline.messages.shared import SharedBlock
from stillskip.records import Event, Gap


@dataclass(frozen=True, slots=True)
class Stamp:
    """The capture time of a sampled frame."""

    epoch: int
    pts: float
    time_ns: int
    by_camera: bool = False  # `time_ns` is by the camera's clock, and not by ours
    seen: bool = True  # False if it was never decoded, and a keyframe stands in for it
    resumed: bool = False  # frames before it were lost, or never came
    thinned: bool = False  # the device was short, so the step before it stands in for it
    blind: str | None = None  # why its picture shows nothing of the scene


@dataclass(frozen=True, slots=True)
class Rules:
    """The camera's settings that the device needs, as they were when a step was taken."""

    steps: int
    mode: str
    ratio: float
    adaptive_threshold: float
    reuse: bool
    max_error: float
    geometry: str = ""  # the device only passes it on. A clip ends where it changes.
    priority: int = 0


@dataclass(frozen=True, slots=True)
class CellChange:
    """Which cells of a step have changed, and which to recompute. The masks are bool `[h, w]`."""

    recompute: np.ndarray
    changed: np.ndarray  # those among them whose rows should say something new
    fresh: bool = False  # nothing earlier may be used: a new epoch began, or a region changed
    dynamic: bool = False  # the background moves, so a row that is only refreshed may differ by any amount
    # While the scene moves, for a family that works by the patch. The device adds those that the drift has made stale.
    patches: np.ndarray | None = None  # bool [cells, patches in a cell]: what of `recompute` must be. None is all of it
    drift: float = 0.0  # of the scene since the step before, in contrasts
    patient: np.ndarray | None = None  # with a drift: the cells that only show background that has moved

    def patches_of(self, per_cell: int) -> np.ndarray:
        return self.recompute.reshape(-1, 1).repeat(per_cell, 1) if self.patches is None else self.patches

    def after(self, dropped: "CellChange") -> "CellChange":
        """This change, with that of the step before it, which will never be encoded."""
        if self.fresh:
            return self
        patches = None
        if (some := dropped.patches if self.patches is None else self.patches) is not None:
            patches = self.patches_of(some.shape[1]) | dropped.patches_of(some.shape[1])
        patient = dropped.patient if self.patient is None else self.patient
        masks = self.recompute | dropped.recompute, self.changed | dropped.changed
        return CellChange(*masks, dropped.fresh, self.dynamic, patches, self.drift + dropped.drift, patient)


@dataclass(frozen=True, slots=True)
class Begin:
    """A run's first message."""

    run: int
    camera: str
    live: bool
    watched: bool = False  # from its first step, which a `Watched` could come too late for


@dataclass(frozen=True, slots=True)
class Step:
    """An unchanged step has neither `change` nor `picture`.

    The picture is whole, as `[cells, patches in a cell, values in a patch]`, so the device may always encode more.
    Cells that were not chosen may be as they last were.
    """

    run: int
    stamps: tuple[Stamp, ...]
    rules: Rules
    change: CellChange | None = None
    picture: SharedBlock | None = None
    hurried_since: float | None = None  # if its camera is being thinned: when it was queued, on the monotonic clock


@dataclass(frozen=True, slots=True)
class Announce:
    """An event, which the device passes on to the supervisor in its place among the clips."""

    run: int
    event: Event


@dataclass(frozen=True, slots=True)
class End:
    """A run's last message."""

    run: int


@dataclass(frozen=True, slots=True)
class Taken:
    """The device has begun on a step, so another may be sent."""

    run: int
    with_picture: bool


@dataclass(frozen=True, slots=True)
class Free:
    """The device keeps a run's latest picture, so that it can always start again from it. This one it is done with."""

    picture: SharedBlock


IngestToDevice = Begin | Step | Announce | End
DeviceToIngest = Taken | Free


def frames_lost(cause: str, stamps: tuple[Stamp, ...]) -> Gap:
    return Gap(cause, stamps[0].time_ns, stamps[-1].time_ns, frames=len(stamps), epoch=stamps[0].epoch)
