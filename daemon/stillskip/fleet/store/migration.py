"""Migrates the API changes that version 0.1.0 saved, and those of a daemon that joins a fleet."""

import json
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from stillskip.config import Config, Table
from stillskip.coord import Connection
from stillskip.errors import ConfigError
from stillskip.fleet.store.documents import API, GIVEN_AT, MARKS, REGION, WATCH, Draft, Parts
from stillskip.fleet.store.items import fingerprint, region_item
from stillskip.runtime import log


def own_name(config: Config) -> str:
    """Of a daemon without a fleet, after what it was started with."""
    settings = config.settings
    started_with = (
        str(config.path.resolve())
        if config.path
        else [sorted(config.entries), Connection(settings.redis_url()).identity]
    )
    index = (settings.shard or "0/1").partition("/")[0]
    return blake3(json.dumps([started_with, index]).encode()).hexdigest(6)


@dataclass(frozen=True)
class SavedChanges:
    """A file of API changes, as version 0.1.0 saved it."""

    path: Path
    revision: int  # the time of the file, so that any later change wins, however often it is read
    values: dict[str, Table]  # by camera and key: the value, and the fingerprint of what the file said at the time
    removed: dict[str, str]  # by camera: the fingerprint of its table
    regions: dict[str, list[str]]

    @classmethod
    def read(cls, path: Path) -> "SavedChanges":
        try:
            stored = json.loads(path.read_text("utf-8"))
            if stored["version"] != 1:
                raise ValueError(f"it has version {stored['version']}")
            values = {
                name: {key: [v, was] for key, (v, was) in keys.items()} for name, keys in stored["values"].items()
            }
            regions = {name: list(map(region_item, keys.get("privacy", [[]])[0])) for name, keys in values.items()}
            return cls(path, path.stat().st_mtime_ns // 1000, values, dict(stored["removed"]), regions)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ConfigError(f"cannot read the saved API changes in {path}: {error}") from None


def saved_changes(config: Config) -> tuple[SavedChanges | None, list[SavedChanges]]:
    """This daemon's, and all. A region counts whichever file it is in: a command line that changed left it behind."""
    own_path, own, every = config.settings.state_path / f"changes-{own_name(config)}.json", None, []
    for path in sorted(config.settings.state_path.glob("changes-*.json")):
        try:
            every.append(SavedChanges.read(path))
            own = every[-1] if path == own_path else own
        except ConfigError as error:
            if path == own_path:
                raise
            log.warning(str(error))
    return own, every


def _add(draft: Draft, camera: str, part: str, body: Table | None, revision: int) -> None:
    if part not in draft.parts(camera):
        draft.set(camera, part, body, revision)


def migrate(draft: Draft, config: Config, own: SavedChanges | None, every: list[SavedChanges]) -> None:
    for saved in every:
        for camera, regions in saved.regions.items():
            entry = config.entries.get(camera, {}) if saved is own else {}
            for place, item in enumerate(regions):
                if item not in map(region_item, entry.get("privacy", ())):
                    _add(draft, camera, item, {"hidden": True, "place": place}, saved.revision)
    for camera in (own.values.keys() | own.removed.keys()) if own else ():
        assert own is not None
        entry = config.entries.get(camera, {})
        pairs = own.values.get(camera, {}).items()
        settings = {key: value for key, (value, was) in pairs if was == fingerprint(entry.get(key))}
        if settings.pop("privacy", None) is not None:
            for item in set(map(region_item, entry.get("privacy", ()))) - set(own.regions[camera]):
                _add(draft, camera, item, {"hidden": False}, own.revision)
        body: Table = {"settings": settings} if settings and (entry or "source" in settings) else {}
        if own.removed.get(camera) == fingerprint(config.entries.get(camera)):
            body["removed"] = True
        _add(draft, camera, API, body, own.revision)


def adopt(draft: Draft, documents: dict[str, Parts]) -> None:
    """What was changed through the API of a daemon that ran alone, unless the fleet has its own word on that."""
    for camera, parts in documents.items():
        for part, document in parts.items():
            uncovers = part.startswith(REGION) and not (document.body or {}).get("hidden")
            if (
                (part in (API, GIVEN_AT) or part.startswith((REGION, WATCH, *MARKS)))
                and not uncovers
                and not document.locked
            ):
                _add(draft, camera, part, document.body, document.revision)
