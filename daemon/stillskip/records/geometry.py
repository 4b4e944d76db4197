"""Where a stored picture lies in its camera's scene. What is made from the picture carries this too."""

import json
from dataclasses import dataclass
from functools import cached_property, lru_cache

from stillskip.regions import WHOLE, Region, contains, turned, within


@dataclass(frozen=True)
class Geometry:
    """The rotation, crop and masks under which a picture was taken.

    Regions are shares of the camera's whole picture, as it was displayed then.
    """

    camera: str  # of a zone, the camera that it was cut from
    rotate: int = 0
    box: Region = WHOLE  # the part that the picture shows
    masks: tuple[Region, ...] = ()  # that were blacked out already

    @cached_property
    def text(self) -> str:
        values = {"camera": self.camera, "rotate": self.rotate, "box": self.box, "masks": self.masks}
        return json.dumps(values, separators=(",", ":"))

    def uncovered(self, scene_masks: tuple[Region, ...]) -> tuple[Region, ...]:
        """What the picture still shows of masks that are given for `rotate = 0`, as shares of the picture."""
        wanted = within([turned(mask, self.rotate) for mask in scene_masks], self.box)
        hidden = within(self.masks, self.box)
        return tuple(region for region in wanted if not any(contains(each, region) for each in hidden))


def _region(edges: list[float]) -> Region:
    left, top, right, bottom = map(float, edges)
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("not a region")
    return left, top, right, bottom


@lru_cache(4096)
def parse_geometry(text: str | None) -> Geometry | None:
    """None if it says nothing that can be relied on."""
    try:
        values = json.loads(text or "")
        masks = tuple(map(_region, values["masks"]))
        geometry = Geometry(str(values["camera"]), values["rotate"], _region(values["box"]), masks)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return geometry if geometry.rotate in (0, 90, 180, 270) else None
