"""How full the daemons are, and whether another camera fits, from the loads in their cameras' statuses."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import fmean

from stillskip.fleet.placement.cluster_client import Status
from stillskip.fleet.placement.planner import FULL


@dataclass(frozen=True)
class Fit:
    """Whether one more camera fits on the daemon with the most room."""

    fits: bool | None  # None until a camera has been measured
    load: float | None  # of that daemon now, and with the camera
    load_after: float | None
    text: str


def loads_by_daemon(statuses: Iterable[Status]) -> dict[str | None, float]:
    """Of those that have measured a camera. A daemon in no fleet is under None."""
    loads: dict[str | None, float] = defaultdict(float)
    for status in statuses:
        if status.get("load") is not None:
            loads[status.get("member")] += status["load"]
    return {daemon: round(load, 3) for daemon, load in loads.items()}


def highest_load(statuses: Iterable[Status]) -> float | None:
    """Of the fullest daemon."""
    return max(loads_by_daemon(statuses).values(), default=None)


def fit(statuses: Collection[Status], daemons: Collection[str], fps: float) -> Fit:
    """A new camera is taken to be as busy as the others, frame for frame. `daemons` have a place for it."""
    per_frame = [each["load"] / each["frame_rate"] for each in statuses if each.get("load") and each["frame_rate"]]
    if not per_frame:
        return Fit(None, None, None, "Whether it fits is known once a live camera has run for ten seconds.")
    loads = loads_by_daemon(statuses)
    load = min([loads.get(daemon, 0.0) for daemon in daemons] or loads.values())
    after = round(load + fmean(per_frame) * fps, 3)
    machine = "The emptiest daemon" if len(daemons) > 1 else "The machine"
    figures = f"{machine} is {load:.0%} full, and would be about {after:.0%} with a camera like the others."
    if after <= FULL:
        return Fit(True, load, after, f"It fits. {figures}")
    advice = "Movement would be thinned. Lower some cameras' frames per second, or give those that matter a priority."
    return Fit(False, load, after, f"It does not fit. {figures} {advice}")
