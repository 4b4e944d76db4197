"""From a camera's documents to its settings. Pure logic.

Each of these beats the one before: this process's defaults, the stored defaults, the camera's table in its file, this
process's flags and variables, and the API. Privacy regions do not beat each other: they add up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stillskip.config import Camera, CameraOptions, Config, Table, Trait, Watch, settings_with, tag_keys, validate
from stillskip.config.checks import check_members, check_watch_zones
from stillskip.fleet.store.documents import (
    API,
    BOOKKEEPING,
    FILE,
    GIVEN_AT,
    REGION,
    WATCH,
    Parts,
    body_of,
    starting_with,
)
from stillskip.fleet.store.items import (
    Items,
    items_of,
    region_item,
    region_of,
    regions_among,
    settings_among,
    watches_among,
)
from stillskip.redact import Url
from stillskip.regions import Region, turned

CREDENTIALS = settings_with(Trait.CREDENTIAL, Camera)


@dataclass(frozen=True)
class LocalSettings:
    """What one process's own configuration adds to every camera."""

    defaults: Items
    overrides: Items

    @classmethod
    def of(cls, config: Config) -> "LocalSettings":
        return cls(items_of(config.defaults), items_of(config.overrides))


NOTHING_LOCAL = LocalSettings({}, {})


@dataclass(frozen=True)
class StoredCamera:
    """A camera's settings with all layers applied, and their revision."""

    camera: Camera
    watch_ids: tuple[str, ...]  # of `camera.watch`
    revision: int


@dataclass(frozen=True)
class Mask:
    """One of a camera's masks, as it was given. Two may hide the same place."""

    part: str  # its document's name, or its item in a file
    rotate: int  # of the picture that its numbers are shares of
    drawn: bool  # through the API, and not in a file
    covers_past: bool = True

    def at(self, rotate: int) -> Region:
        return turned(region_of(self.part), rotate - self.rotate)


def exists(parts: Parts) -> bool:
    return "source" in _own_settings(parts)


def is_movable(parts: Parts) -> bool:
    """A WHIP publisher would have to offer again, and a file would be read again."""
    source = str(_own_settings(parts).get("source"))
    return "://" in source and not source.startswith(("file:", "v4l2:"))


def file_items(parts: Parts) -> Items:
    """Those that count: none once the file or the API has removed the camera."""
    file = body_of(parts, FILE)
    return {} if file.get("removed") or body_of(parts, API).get("removed") else file.get("items", {})


def _own_settings(parts: Parts) -> Table:
    return file_items(parts) | body_of(parts, API).get("settings", {})


def revision_of(parts: Parts, defaults: Parts) -> int:
    own = (document.revision for part, document in parts.items() if not part.startswith(BOOKKEEPING))
    shared = (each.revision for part, each in defaults.items() if part.startswith((FILE, WATCH)))
    return max((*own, *shared), default=0)


def is_same_server(source: object, other: object) -> bool:
    """Whether the login for the one may be sent to the other."""
    if not (isinstance(source, str) and isinstance(other, str) and "://" in source and "://" in other):
        return False
    first, second = Url.parse(source), Url.parse(other)
    return (first.scheme, first.host.lower()) == (second.scheme, second.host.lower())


def locked_problem(has_key: bool) -> str:
    if has_key:
        return "fleet_key is not the key that the fleet's secrets were stored with"
    return "the fleet has stored secrets, so this needs fleet_key or fleet_key_file"


class Layers:
    """What is said about one camera."""

    def __init__(self, name: str, parts: Parts, defaults: Parts, local: LocalSettings) -> None:
        self.name, self.parts, self.local = name, parts, local
        self.default_parts, self.exists = defaults, exists(parts)
        self._defaults = {part: body["items"] for part, body in starting_with(defaults, FILE).items()}
        self._file, self._revision = file_items(parts), revision_of(parts, defaults)
        own_origin = f"{FILE} {body_of(parts, FILE).get('origin')}"
        # A camera that no file has takes the defaults of all.
        counted = [self._defaults.get(own_origin, {})] if self._file else list(self._defaults.values())
        self._items: Sequence[Items] = [local.defaults, *counted, self._file, local.overrides]
        self.locked = any(each.locked for each in (*parts.values(), *defaults.values()))

    def given_regions(self) -> list[str]:
        """By files, whichever of them the camera is in, and even if it has since been removed."""
        everywhere = (self.local.defaults, self.local.overrides, *self._defaults.values())
        sources = (*everywhere, body_of(self.parts, FILE).get("items", {}))
        return list(dict.fromkeys(item for items in sources for item in regions_among(items)))

    @cached_property
    def rotate(self) -> int:
        given = {"rotate": self.settings().get("rotate", 0)}
        return validate(CameraOptions, given, f"cameras.{self.name}.").rotate

    def noted_rotations(self) -> dict[str, int]:
        return body_of(self.parts, GIVEN_AT)

    def rotations(self) -> dict[str, int]:
        """Of the masks that do not say under which they were given. One that is not noted yet is new."""
        marks, noted = starting_with(self.parts, REGION), self.noted_rotations()
        silent = [item for item, mark in marks.items() if mark["hidden"] and "rotate" not in mark]
        return {item: noted.get(item, self.rotate) for item in (*self.given_regions(), *silent)}

    def masks(self) -> list[Mask]:
        marks, rotations = starting_with(self.parts, REGION), self.rotations()
        given = [item for item in self.given_regions() if marks.get(item, {}).get("hidden", True)]
        masks = [Mask(item, rotations[item], drawn=False) for item in given]
        for part, mark in marks.items():
            if mark["hidden"]:
                masks.append(
                    Mask(part, mark["rotate"] if "rotate" in mark else rotations[part], True, mark.get("past", True))
                )
        return masks

    def regions(self) -> list[str]:
        """The masks in the picture as it is displayed now."""
        return list(dict.fromkeys(region_item(mask.at(self.rotate)) for mask in self.masks()))

    def masks_of_the_past(self) -> tuple[Region, ...]:
        """For `rotate = 0`. With those of a daemon's file that this process has not read."""
        marks = starting_with(self.parts, REGION)
        noted = [Mask(item, rotate, drawn=False) for item, rotate in self.noted_rotations().items()]
        masks = [*self.masks(), *(mask for mask in noted if marks.get(mask.part, {}).get("hidden", True))]
        return tuple(dict.fromkeys(mask.at(0) for mask in masks if mask.covers_past))

    def settings(self) -> Table:
        overridden = body_of(self.parts, API).get("settings", {})
        values = {key: value for items in self._items for key, value in settings_among(items).items()}
        # The file's credentials are never sent to a host that the API chose.
        if "source" in overridden and not is_same_server(overridden["source"], values.get("source")):
            values = {key: value for key, value in values.items() if key not in CREDENTIALS}
        return values | overridden

    def given_watches(self) -> Items:
        """A default watch with a zone is for the cameras that have that zone.

        One with tags is for the cameras that have any of them, beside their own watches.
        """
        settings = self.settings()
        zones, tags = settings.get("zones") or {}, tag_keys(settings.get("tags"))

        def is_for_it(watch: Table) -> bool:
            return watch.get("zone") in (None, *zones) and bool(not watch.get("tags") or tags & tag_keys(watch["tags"]))

        last = next((items for items in reversed(self._items) if watches_among(items) is not None), {})
        own = {key: each for key, each in (watches_among(last) or {}).items() if last is self._file or is_for_it(each)}
        return {key: each for key, each in self._tag_watches().items() if is_for_it(each)} | own if tags else own

    def _tag_watches(self) -> Items:
        in_files = (watches_among(items) or {} for items in self._items if items is not self._file)
        watches = {key: each for listed in in_files for key, each in listed.items() if each.get("tags")}
        return watches | starting_with(self.default_parts, WATCH)

    def watches(self) -> Items:
        watches = self.given_watches()
        edits = starting_with(self.parts, WATCH)
        for item, edit in sorted(edits.items(), key=lambda pair: pair[1].get("added", 0)):
            if edit.get("removed"):
                watches.pop(item, None)
            elif edit.get("whole") or item in watches:
                values = ({} if edit.get("whole") else watches[item]) | edit["settings"]
                watches[item] = {key: value for key, value in values.items() if value is not None}
        return watches

    def table(self) -> Table:
        """As a file would have it."""
        return self.settings() | {
            "privacy": [list(region_of(item)) for item in self.regions()],
            "watch": list(self.watches().values()),
        }

    def checked_watches(self) -> dict[str, Watch]:
        return {
            item.removeprefix(WATCH): validate(Watch, values, f"cameras.{self.name}.watch.")
            for item, values in self.watches().items()
        }

    def captions(self) -> bool:
        return validate(CameraOptions, {"captions": self.settings().get("captions", False)}).captions

    def stored(self) -> StoredCamera:
        camera = validate(Camera, self.table() | {"name": self.name}, f"cameras.{self.name}.")
        check_watch_zones(camera, camera.watch)
        check_members(camera)
        return StoredCamera(camera, tuple(item.removeprefix(WATCH) for item in self.watches()), self._revision)
