"""Changes made through the API, kept on disk on top of the configuration file.

Each changed key remembers what the file said at the time. If the file's value is edited later, the
file has the newer word and the change is forgotten.
"""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blake3 import blake3

from stillskip import limits
from stillskip.config import Camera
from stillskip.config.load import Config, Table, check_zone_names
from stillskip.errors import ConfigError
from stillskip.records.connection import Connection
from stillskip.redact import MASK

# These read the daemon's files or variables, or are for workers, which only read the file.
FILE_ONLY = ("ca_file", "password_env", "password_file", "token_file", "watch", "captions", "name")
API_KEYS = tuple(key for key in Camera.model_fields if key not in FILE_ONLY)
_CREDENTIALS = ("username", "password", "password_env", "password_file", "token", "token_file")


def _digest(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest(16)


def changes_path(config: Config) -> Path:
    """Daemons may share a state folder, so the file is named after what this one was started with."""
    settings = config.settings
    started_with = (
        str(config.path.resolve())
        if config.path
        else [sorted(config.entries), Connection(settings.redis_url()).identity]
    )
    index = (settings.shard or "0/1").partition("/")[0]
    return settings.state_path / f"changes-{blake3(json.dumps([started_with, index]).encode()).hexdigest(6)}.json"


def write_private(path: Path, text: str) -> None:
    """Replaces `path` in one step, readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_suffix(f".{os.getpid()}.tmp")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@dataclass(frozen=True)
class Changes:
    values: dict[str, Table] = field(default_factory=dict)  # camera -> key -> [value, digest of the file's]
    removed: dict[str, str] = field(default_factory=dict)  # camera -> digest of its table in the file

    @classmethod
    def read(cls, path: Path) -> "Changes":
        try:
            stored = json.loads(path.read_text("utf-8"))
            if stored["version"] != 1:
                raise ValueError(f"it has version {stored['version']}")
            return cls(dict(stored["values"]), dict(stored["removed"]))
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ConfigError(f"cannot read the saved API changes in {path}: {error}") from None

    def write(self, path: Path) -> None:
        write_private(path, json.dumps({"version": 1, "values": self.values, "removed": self.removed}))

    def surviving(self, config: Config) -> "Changes":
        """Without the changes that the file has since overruled."""
        values = {}
        for name, keys in self.values.items():
            entry = config.entries.get(name, {})
            kept = {key: pair for key, pair in keys.items() if pair[1] == _digest(entry.get(key))}
            if kept and ("source" in kept or entry):
                values[name] = kept
        removed = {name: was for name, was in self.removed.items() if was == _digest(config.entries.get(name))}
        return Changes(values, removed)

    def cameras(self, config: Config) -> dict[str, Camera]:
        cameras = {name: camera for name, camera in config.cameras().items() if name not in self.removed}
        for name in filter(config.owns, self.values):
            changes = {key: pair[0] for key, pair in self.values[name].items()}
            entry = {} if name in self.removed else config.entries.get(name, {})
            if "source" in changes:  # the file's credentials are never sent to a host that the API chose
                entry = {key: value for key, value in entry.items() if key not in _CREDENTIALS}
            cameras[name] = config.camera(name, entry, changes)
        check_zone_names(cameras)
        if len(cameras) > limits.CAMERAS_PER_DAEMON:
            raise ConfigError(
                f"{len(cameras)} cameras are over one daemon's limit of {limits.CAMERAS_PER_DAEMON}; use --shard"
            )
        return cameras

    def setting(self, config: Config, name: str, body: Table, replace: bool) -> "Changes":
        """With `body` applied to the camera `name`. A null takes back an earlier change."""
        limits.check_name(name)
        if not config.owns(name):
            raise ConfigError(f"camera {name} belongs to another shard than {config.settings.shard}")
        if forbidden := [key for key in body if key in FILE_ONLY]:
            raise ConfigError(f"{forbidden[0]} can only be set in the configuration file")
        kept = {} if replace else self.values.get(name, {})
        if body.get("source") is not None:
            _check_source(config.camera(name, {"source": body["source"]}))
            kept = {key: pair for key, pair in kept.items() if key not in _CREDENTIALS}
        entry = config.entries.get(name, {})
        merged = kept | {key: [value, _digest(entry.get(key))] for key, value in body.items()}
        merged = {key: pair for key, pair in merged.items() if pair[0] is not None or key not in API_KEYS}
        return Changes(self.values | {name: merged}, self.removed)

    def without(self, config: Config, name: str) -> "Changes":
        values = {other: keys for other, keys in self.values.items() if other != name}
        gone = {name: _digest(config.entries[name])} if name in config.entries else {}
        return Changes(values, self.removed | gone)


def _check_source(camera: Camera) -> None:
    source = camera.source.get_secret_value()
    if not camera.live or camera.kind == "webcam":
        raise ConfigError("source must be a network URL or whip: the API cannot open files or devices")
    if MASK in source:
        raise ConfigError(f"source holds {MASK}, which stands for a hidden part; give it in full or leave it out")
    if camera.kind in ("rtsp", "rtsps", "srt", "rtmp", "rtmps") and re.search(r"[?&](listen|mode=(?!caller))", source):
        raise ConfigError("source must not listen on a port; only the configuration file can do that")
