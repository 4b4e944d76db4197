"""Reads the file, the variables and the command line into one checked `Config`."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from stillskip import limits
from stillskip.config.camera import Camera, CameraOptions, zone_camera
from stillskip.config.checks import check_members, check_watch_zones
from stillskip.config.fields import validate
from stillskip.config.settings import Settings
from stillskip.coord import ranked
from stillskip.errors import ConfigError
from stillskip.redact import Url
from stillskip.text_files import decode_text

Table = dict[str, Any]
CONFIG_COPY = "STILLSKIP_CONFIG_COPY"  # a variable, with which `up` has a process read this in place of its file


@lru_cache(2 * limits.CAMERAS)
def shard_of(name: str, shards: int) -> int:
    return ranked(range(shards), name)[0] if shards > 1 else 0


def check_zone_names(cameras: Mapping[str, Camera]) -> None:
    for camera in cameras.values():
        for zone in camera.zones:
            if (name := zone_camera(camera.name, zone)) in cameras:
                raise ConfigError(f"cameras.{camera.name}.zones.{zone} would be published as {name}, another camera")


@dataclass(frozen=True)
class Config:
    """One process's configuration: its settings, and its file's cameras."""

    settings: Settings
    entries: dict[str, Table]  # each camera's own table
    overrides: Table  # camera options from variables and flags, which beat the whole file
    path: Path | None = None
    defaults: Table = field(default_factory=dict)  # camera options at the top of the file
    modified_us: int | None = None  # of the file

    def camera(self, name: str, entry: Table) -> Camera:
        """As the file alone has it."""
        where = f"cameras.{limits.check_name(name)}."
        if "name" in entry:
            raise ConfigError(f"unknown setting {where}name: the table's own name is the camera's")
        defaults = {key: getattr(self.settings, key) for key in CameraOptions.model_fields}
        own = validate(Camera, defaults | entry | {"name": name}, where)  # even what is overridden
        # A default or a variable adds to what is hidden. It never uncovers a camera's own regions.
        privacy = list(dict.fromkeys([*defaults["privacy"], *own.privacy]))
        camera = validate(Camera, defaults | entry | self.overrides | {"name": name, "privacy": privacy}, where)
        check_watch_zones(camera, own.watch if "watch" in entry else ())
        check_members(camera)
        return camera

    def without_fleet(self) -> "Config":
        return replace(self, settings=self.settings.model_copy(update={"fleet": None}))

    def owns(self, name: str) -> bool:
        index, count = map(int, (self.settings.shard or "0/1").split("/"))
        return shard_of(name, count) == index

    def cameras(self) -> dict[str, Camera]:
        """This shard's cameras. The others are checked too, so that every daemon refuses the same file."""
        cameras = {name: self.camera(name, entry) for name, entry in self.entries.items()}
        check_zone_names(cameras)
        return {name: camera for name, camera in cameras.items() if self.owns(name)}


def read_toml(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        if len(data) > limits.CONFIG_BYTES:
            raise ConfigError(f"{path} is over the limit of {limits.CONFIG_BYTES} bytes")
        return tomllib.loads(decode_text(data))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _variables() -> Table:
    from pydantic_settings import EnvSettingsSource, SettingsError  # ingest processes have no use for it

    try:
        return EnvSettingsSource(Settings, env_prefix="STILLSKIP_", env_ignore_empty=True)()  # type: ignore[arg-type]
    except SettingsError as error:
        key = str(error).split('"')[1]
        raise ConfigError(f"STILLSKIP_{key.upper()} must be a JSON list") from None


def as_variables(settings: Mapping[str, Any]) -> dict[str, str]:
    """The variables that give another process these settings. Those that are None are left out."""
    return {f"STILLSKIP_{key.upper()}": str(value) for key, value in settings.items() if value is not None}


def name_sources(arguments: Sequence[str]) -> dict[str, str]:
    """`[NAME=]SOURCE` arguments. A source without a name is called after its file, or its URL's host and path."""
    named: dict[str, str] = {}
    for argument in arguments:
        name, equals, source = argument.partition("=")
        if equals and not re.search("[:/]", name) and not os.path.exists(argument):
            if limits.check_name(name) in named:
                raise ConfigError(f"the camera name {name} is given twice")
        else:
            source = argument
            if "://" in source:
                shown = repr(Url.parse(source)).partition("://")[2].rpartition("@")[2].partition("?")[0]
            else:
                path = Path(source if os.path.exists(source) else re.sub("^.*:.*@", "", source))
                shown = (path.parent if "*" in path.stem[:1] else path).stem
            name = stem = re.sub(r"[^\w.]+", "-", shown).strip("-.")[:48] or "camera"
            while name in named or any(other.startswith(f"{name}=") for other in arguments):
                name = f"{stem}-{int(name[len(stem) + 1 :] or 1) + 1}"
        named[name] = source
    return named


def load(path: Path | None = None, flags: Mapping[str, Any] | None = None, sources: Sequence[str] = ()) -> Config:
    """Flags that are None were not given."""
    path = path or (Path(named) if (named := os.environ.get("STILLSKIP_CONFIG")) else None)
    copy = Path(os.environ.get(CONFIG_COPY, path)) if path else None
    table = read_toml(copy) if copy else {}
    entries = table.pop("cameras", {})
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ConfigError("cameras must be tables named after each camera: [cameras.gate]")
    for name, source in name_sources(sources).items():
        entries[name] = entries.get(name, {}) | {"source": source}
    if len(entries) > limits.CAMERAS:
        raise ConfigError(f"{len(entries)} cameras are over the limit of {limits.CAMERAS} in one configuration")
    above = _variables() | {key: value for key, value in (flags or {}).items() if value is not None}
    values = table | above
    if isinstance(table.get("privacy"), list) and isinstance(above.get("privacy"), list):
        values["privacy"] = table["privacy"] + above["privacy"]
    overrides = {key: value for key, value in above.items() if key in CameraOptions.model_fields}
    settings = validate(Settings, values)
    defaults = {key: value for key, value in table.items() if key in CameraOptions.model_fields}
    validate(CameraOptions, defaults)  # even what is overridden: it is stored
    modified_us = copy.stat().st_mtime_ns // 1000 if copy and not sources else None
    return Config(settings, entries, overrides, path, defaults, modified_us)
