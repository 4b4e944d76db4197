"""Finds a checkpoint's files, in a folder or on the hub, and fetches only those asked for."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from blake3 import blake3

from stillskip.errors import ConfigError, ModelError

_INDEX = "model.safetensors.index.json"


def bare(key: str) -> str:
    """A tensor's name without the `model.` that only some versions of transformers put first."""
    return key.removeprefix("model.")


def _special_float(values: dict[str, Any]) -> Any:
    """transformers writes infinity as {"__float__": "Infinity"}."""
    return float(values["__float__"]) if set(values) == {"__float__"} else values


class Checkpoint:
    """A model's files. `name` is a hub name or a folder. No code from the checkpoint is ever run."""

    def __init__(
        self, name: str, revision: str | None = None, secrets: Mapping[str, str] | None = None, bar: Any = None
    ) -> None:
        """`secrets` are variables that are set only while it downloads, so that no compiler inherits them.

        `bar` is a kind of tqdm, to show downloads with.
        """
        self._secrets, self._bar = secrets or {}, {"tqdm_class": bar} if bar else {}
        folder = Path(name).expanduser()
        self.local = folder.is_dir()
        if not self.local and name.startswith(("/", ".", "~")):
            raise ConfigError(f"model folder {name} does not exist")
        self.name = str(folder.resolve()) if self.local else name
        self._pinned = revision
        config = self.file("config.json")
        if config is None:
            raise ConfigError(f"model {name} has no config.json")
        self.folder = config.parent
        self._pinned = self.folder.name  # on the hub, the commit: later files must come from the same one
        self.config = self.json("config.json")

    def file(self, name: str) -> Path | None:
        if self.local:
            path = Path(self.name, name)
            return path if path.is_file() else None
        os.environ.update(self._secrets)
        try:
            return self._download(name)
        finally:
            for variable in self._secrets:
                del os.environ[variable]

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

        unknown = ConfigError(
            f"unknown model {self.name}: not a folder, nor a hub model and revision that you may read"
        )
        try:
            # The cache goes first, so that a restart needs no network and keeps its revision.
            cached = try_to_load_from_cache(self.name, name, revision=self._pinned)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            with contextlib.suppress(OSError):  # the cache may be read-only
                if name != "config.json" and self._absence_note(name).exists():
                    return None
            return Path(hf_hub_download(self.name, name, revision=self._pinned, **self._bar))
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            raise unknown from None
        except Exception as error:  # the hub client lets its HTTP library's own errors through
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            absent = status == 404 or isinstance(error, errors.RemoteEntryNotFoundError) or constants.HF_HUB_OFFLINE
            if name == "config.json" and (absent or status in (401, 403)):
                raise unknown from None
            if absent:
                if status == 404:
                    with contextlib.suppress(OSError):
                        self._absence_note(name).touch()
                return None
            cause = str(error.__cause__ or error).strip().split("\n")[0][:120]
            raise ModelError(f"cannot download {name} of model {self.name}: {cause}") from None

    def _absence_note(self, name: str) -> Path:
        """The hub's client remembers the hub's own 404s, but not a mirror's. Without this a restart needs a network."""
        from huggingface_hub import cached_assets_path

        return cached_assets_path("stillskip", self.name, f"absent-{self._pinned}") / quote(name, safe="")

    def json(self, name: str) -> dict[str, Any]:
        """A JSON file of the checkpoint, or nothing if it has none of that name."""
        path = self.file(name)
        try:
            return dict(json.loads(path.read_text("utf-8-sig"), object_hook=_special_float)) if path else {}
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError(f"model {self.name}: cannot read {name}: {error}") from None

    def shards(self, is_wanted: Callable[[str], bool] = lambda name: True) -> list[Path]:
        """The weight files that hold the tensors with those `bare` names."""
        if single := self.file("model.safetensors"):
            return [single]
        where = self.json(_INDEX).get("weight_map", {})
        names = sorted({file for key, file in where.items() if is_wanted(bare(key))})
        if not names:
            raise ConfigError(f"model {self.name} has no safetensors weights for its vision tower")
        paths = [self.file(name) for name in names]
        if None in paths:
            raise ConfigError(f"model {self.name} lacks {names[paths.index(None)]}")
        return [path for path in paths if path]

    @property
    def dtype(self) -> str:
        text = self.config.get("text_config") or {}
        return self.config.get("dtype") or text.get("dtype") or self.config.get("torch_dtype") or "float32"

    @cached_property
    def revision(self) -> str:
        """The hub commit. A folder has none, so it gets a digest of its config and parts of its weights."""
        if self.folder.parent.name == "snapshots":
            return self.folder.name
        digest = blake3(json.dumps(self.config, sort_keys=True).encode())
        for path in sorted(self.folder.glob("*.safetensors")) or sorted(self.folder.glob("*/*.safetensors")):
            with path.open("rb") as weights:
                for offset in range(0, size := path.stat().st_size, max(65536, size // 256)):
                    weights.seek(offset)
                    digest.update(weights.read(65536))
        return f"local-{digest.hexdigest(12)}"
