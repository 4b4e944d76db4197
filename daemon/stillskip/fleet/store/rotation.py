"""Keeps a camera's regions over the same part of the scene when its `rotate` changes. Pure logic.

A mask is stored with the rotation under which it was given, and is turned when it is read. Zones and ignored regions
are rewritten, as changes by the API.
"""

from collections.abc import Callable

from stillskip.fleet.store.documents import API, EVERY_CAMERA, GIVEN_AT, Draft
from stillskip.fleet.store.layers import Layers, LocalSettings
from stillskip.fleet.store.legacy_geometry import note_stable_period
from stillskip.regions import turned


def layers_in(draft: Draft, camera: str, local: LocalSettings) -> Layers:
    return Layers(camera, draft.parts(camera), draft.parts(EVERY_CAMERA), local)


def store_mask(draft: Draft, camera: str, item: str, rotate: int, place: int, past: bool = True) -> None:
    """The same numbers under another rotation are another mask, which gets a part of its own."""
    there = draft.get(camera, item)
    its_rotate = there.get("rotate", draft.get(camera, GIVEN_AT).get(item, rotate))
    part = f"{item} at {rotate}" if there and its_rotate != rotate else item
    draft.set(camera, part, {"hidden": True, "place": place, "rotate": rotate} | ({} if past else {"past": False}))


def _note_rotations(draft: Draft, before: Layers, after: Layers) -> None:
    """Of the masks that do not say theirs: those of files, and those that an earlier release stored."""
    earlier = before.rotations()
    was_there = earlier if before.exists else before.noted_rotations()
    rotations = {item: was_there.get(item, after.rotate) for item in after.rotations()}
    rewritten = rotations.keys() - earlier.keys()
    if before.exists and before.rotate != after.rotate and rewritten:
        # The list was written anew for the turned picture, so numbers that recur may mean either place.
        shown = {mask.part for mask in after.masks()}
        for place, item in enumerate(item for item in after.given_regions() if item in earlier and item in shown):
            store_mask(draft, after.name, item, earlier[item], place)
            rotations[item] = after.rotate
    draft.set(after.name, GIVEN_AT, rotations)


def _turn_zones_and_ignored(draft: Draft, before: Layers, after: Layers) -> None:
    """Those that the same change has rewritten are meant for the turned picture already."""
    degrees, was, now = after.rotate - before.rotate, before.settings(), after.settings()

    def follow(region: list[float], unchanged: bool) -> list[float]:
        left, top, right, bottom = map(float, region)
        return list(turned((left, top, right, bottom), degrees)) if unchanged else region

    zones_before, ignored_before = was.get("zones") or {}, was.get("ignore") or []
    zones = {name: follow(each, each == zones_before.get(name)) for name, each in (now.get("zones") or {}).items()}
    ignored = [follow(each, each in ignored_before) for each in now.get("ignore") or []]
    changed = {key: value for key, value in (("zones", zones), ("ignore", ignored)) if value and value != now[key]}
    if changed:
        stored = draft.get(after.name, API)
        draft.set(after.name, API, stored | {"settings": stored.get("settings", {}) | changed})


def follow_rotation(draft: Draft, before: Callable[[LocalSettings], Layers], camera: str, local: LocalSettings) -> bool:
    """`before` gives the camera as it was before the draft's change. Returns whether any region has turned."""
    # This process's defaults are stored too, and `local` has the new ones already.
    stored_only = LocalSettings({}, local.overrides)
    was, now = before(stored_only), layers_in(draft, camera, stored_only)
    note_stable_period(draft, was)
    if not now.exists:
        if was.exists:
            draft.set(camera, GIVEN_AT, before(local).rotations())
        return False
    if has_turned := was.exists and was.rotate != now.rotate:
        _turn_zones_and_ignored(draft, was, now)
    _note_rotations(draft, was if has_turned else before(local), layers_in(draft, camera, local))
    return has_turned and any(was.table().get(key) for key in ("privacy", "zones", "ignore"))
