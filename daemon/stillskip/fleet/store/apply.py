"""Applies a file to the documents: only what differs from the last time that it was applied. Pure logic."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stillskip.config import Config
from stillskip.fleet.store.documents import API, EVERY_CAMERA, FILE, REGION, WATCH, Draft, starting_with
from stillskip.fleet.store.encryption import masked
from stillskip.fleet.store.items import Items, fingerprint, items_of, region_item, region_of, regions_among

COMMAND_LINE = "the command line"
_PAUSES = ("armed", "snooze_until")  # they outlast an edit of their watch in the file

Outline = dict[str, dict[str, str]]
"""A file without its values: by camera, the fingerprint of each item."""


@dataclass(frozen=True)
class FileSettings:
    """The cameras and defaults of one configuration file, as items."""

    origin: str
    cameras: dict[str, Items]  # with the defaults, as `EVERY_CAMERA`
    modified_us: int | None = None  # None for the command line

    @classmethod
    def of(cls, config: Config, origin: str | None = None) -> "FileSettings":
        # A file without cameras configures a member. Its regions still hold for all, wherever a camera runs.
        defaults = items_of(config.defaults) if config.entries else {}
        defaults |= dict.fromkeys(map(region_item, config.settings.privacy), True)
        cameras = {EVERY_CAMERA: defaults} | {name: items_of(entry) for name, entry in config.entries.items()}
        return cls(origin or (config.path.name if config.path else COMMAND_LINE), cameras, config.modified_us)

    def outline(self) -> Outline:
        return {name: _outline(items) for name, items in self.cameras.items()}


def _outline(items: Items) -> dict[str, str]:
    return {item: fingerprint(value) for item, value in items.items()}


@dataclass(frozen=True)
class AppliedChange:
    """One difference that applying a file has made."""

    camera: str
    kind: Literal["added", "removed", "changed", "kept"]
    item: str | None = None  # None for the whole camera
    value: Any = None
    was: Any = None

    def shown(self) -> dict[str, Any]:
        """Without secrets."""
        about = {"camera": None if self.camera == EVERY_CAMERA else self.camera, "change": self.kind}
        if self.item is None:
            return about | {"source": masked(self.value, "source")}
        if self.item.startswith(REGION):
            return about | {"setting": "privacy", "value": region_of(self.item)}
        return about | {
            "setting": self.item,
            "value": masked(self.value, self.item),
            "was": masked(self.was, self.item),
        }


def _part(camera: str, origin: str) -> str:
    return f"{FILE} {origin}" if camera == EVERY_CAMERA else FILE


def last_applied(draft: Draft, origin: str) -> Outline:
    bodies = {camera: draft.get(camera, _part(camera, origin)) for camera in (EVERY_CAMERA, *draft.cameras())}
    own = {camera: body for camera, body in bodies.items() if body.get("origin") == origin and not body.get("removed")}
    return {camera: _outline(body["items"]) for camera, body in own.items()}


def as_a_newcomer_sees_it(draft: Draft, file: FileSettings) -> Outline:
    """For a member that has never applied its file, which may be an old copy: it undoes nothing that is newer."""
    outline: Outline = {}
    for camera, items in file.cameras.items():
        document = draft.parts(camera).get(_part(camera, file.origin))
        if document is None or document.body is None:
            continue
        stored = document.body["items"]
        newer = file.modified_us is not None and document.revision > file.modified_us
        if newer or not document.body.get("removed"):
            settings = {
                item: value for item, value in (items if newer else stored).items() if not item.startswith(REGION)
            }
            outline[camera] = _outline(settings | {item: True for item in regions_among(stored) if item in items})
    return outline


def _overrule(draft: Draft, camera: str, item: str, was_there: bool) -> None:
    """The file has the newer word on this item."""
    if item.startswith(REGION):
        if draft.get(camera, item).get("hidden") is False:
            draft.set(camera, item, None)
    elif item.startswith(WATCH):
        if was_there:
            edited = draft.get(camera, item).get("settings", {})
            pauses = {key: edited[key] for key in _PAUSES if key in edited}
            draft.set(camera, item, {"settings": pauses} if pauses else None)
    elif item in (settings := draft.get(camera, API).get("settings", {})):
        draft.set(camera, API, _api({key: value for key, value in settings.items() if key != item}))


def _api(settings: Items) -> dict[str, Items] | None:
    return {"settings": settings} if settings else None


def _remove(draft: Draft, camera: str, origin: str) -> Iterator[AppliedChange]:
    """Its regions stay with the document, for when a camera of that name comes back."""
    body = draft.get(camera, FILE)
    if body.get("origin") != origin or body.get("removed"):
        return
    draft.set(camera, FILE, body | {"removed": True, "items": dict.fromkeys(regions_among(body["items"]), True)})
    settings = draft.get(camera, API).get("settings", {})
    draft.set(camera, API, _api(settings if "source" in settings else {}))
    for item in (item for item in starting_with(draft.parts(camera), WATCH) if item in body["items"]):
        draft.set(camera, item, None)
    yield AppliedChange(camera, "removed", value=body["items"].get("source"))


def _update(draft: Draft, camera: str, file: FileSettings, before: Mapping[str, str] | None) -> Iterator[AppliedChange]:
    """`before` is None if the camera was not in the file."""
    items, part = file.cameras[camera], _part(camera, file.origin)
    body = draft.get(camera, part)
    stored, now = body.get("items", {}), _outline(items)
    is_new = camera != EVERY_CAMERA and (not body or bool(body.get("removed")))
    if before is None or is_new:
        merged = dict(items)
        for region in (item for item in regions_among(stored) if item not in items):
            if camera == EVERY_CAMERA:
                merged[region] = True
            elif not draft.get(camera, region):
                draft.set(camera, region, {"hidden": True})
                yield AppliedChange(camera, "kept", region)
    else:
        merged = {item: value for item, value in stored.items() if item in items or item not in before}
        merged |= {item: value for item, value in items.items() if now[item] != before.get(item)}
    differing = [item for item in {**merged, **stored} if merged.get(item) != stored.get(item)]
    if not differing and (not merged or (body.get("origin") == file.origin and not is_new)):
        return
    draft.set(camera, part, {"origin": file.origin, "items": merged})
    if camera != EVERY_CAMERA:  # any edit overrules a removal by the API
        draft.set(camera, API, _api(draft.get(camera, API).get("settings", {})))
    if is_new:
        yield AppliedChange(camera, "added", value=merged.get("source"))
    for item in differing:
        if camera != EVERY_CAMERA:
            _overrule(draft, camera, item, item in stored)
        elif item.startswith(REGION):
            for each in draft.cameras():
                _overrule(draft, each, item, True)
        if item != "watch" and not is_new:
            kind: Any = "changed" if item in stored and item in merged else "added" if item in merged else "removed"
            yield AppliedChange(camera, kind, item, merged.get(item), stored.get(item))


def apply(draft: Draft, file: FileSettings, before: Outline) -> list[AppliedChange]:
    changes = [
        change for name in sorted(before.keys() - file.cameras.keys()) for change in _remove(draft, name, file.origin)
    ]
    for camera, outline in file.outline().items():
        if outline != before.get(camera):
            changes += _update(draft, camera, file, before.get(camera))
    return changes
