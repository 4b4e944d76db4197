"""The geometry of what earlier releases stored without one, as far as a camera's documents tell it. Pure logic."""

from dataclasses import asdict, dataclass

from stillskip.fleet.store.documents import API, AT_UPGRADE, FILE, Draft
from stillskip.fleet.store.items import region_item, region_of
from stillskip.fleet.store.layers import Layers
from stillskip.records import Geometry

_FOLLOWED_US = 2 * 10**6  # after a change is stored, a daemon has taken it up


@dataclass(frozen=True)
class StablePeriod:
    """A time in which a camera's settings did not change, so that it cannot have turned."""

    since_us: int
    rotate: int
    masks: dict[str, int]  # each as it was displayed, with the time from which it was in force

    @classmethod
    def latest(cls, layers: Layers) -> "StablePeriod | None":
        """None if the rotation is not among what is stored."""
        if not layers.exists or "rotate" in layers.local.overrides:
            return None
        own = (layers.parts[part] for part in (FILE, API) if part in layers.parts)
        set_us = max(each.revision for each in (*own, *layers.default_parts.values()))
        masks = {}
        for mask in layers.masks():
            drawn_us = layers.parts[mask.part].revision if mask.drawn else 0
            masks[region_item(mask.at(layers.rotate))] = drawn_us + _FOLLOWED_US if drawn_us > set_us else set_us
        return cls(set_us + _FOLLOWED_US * ("rotate" in layers.settings()), layers.rotate, masks)


def note_stable_period(draft: Draft, before: Layers) -> None:
    """Once, before this release first changes the camera. Later changes then hide nothing more of its past."""
    if AT_UPGRADE not in before.parts and (period := StablePeriod.latest(before)):
        draft.set(before.name, AT_UPGRADE, asdict(period))


def presumed_geometry(layers: Layers, time_us: int) -> Geometry | None:
    """Of the camera's whole picture. None if it is unknown."""
    noted = layers.parts.get(AT_UPGRADE)
    period = (
        StablePeriod(**noted.body)
        if noted and noted.body and time_us <= noted.revision
        else StablePeriod.latest(layers)
    )
    if period is None or time_us < period.since_us:
        return None
    masks = tuple(region_of(item) for item, since_us in period.masks.items() if since_us <= time_us)
    return Geometry(layers.name, period.rotate, masks=masks)
