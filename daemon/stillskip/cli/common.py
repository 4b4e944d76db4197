"""What all commands share: loading the configuration, and printing."""

import importlib.util
import json
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stillskip import limits
from stillskip.config import Config, Settings, load
from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import ConfigError
from stillskip.runtime import logs

_PRINTING = threading.Lock()  # `print` writes a line and its end separately, and a worker's threads all report


def configure(path: Path | None, flags: Mapping[str, Any], sources: Sequence[str] = (), quiet: bool = False) -> Config:
    """Loads the configuration and starts logging."""
    config = load(path, flags, sources)
    chosen = "log_level" in config.settings.model_fields_set
    logs.configure("warning" if quiet and not chosen else config.settings.log_level)
    return config


def settings_among(arguments: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """Those of a command's arguments that are called like a setting, but for `others`, which mean something else."""
    return {key: value for key, value in arguments.items() if key in Settings.model_fields and key not in others}


def redis_url(flag: str | None, path: Path | None) -> str:
    return load(path, {"redis": flag}).settings.redis_url()


def read_schema(given: str) -> AnswerSchema:
    """A file's name, or JSON."""
    if given.lstrip().startswith("{"):
        return AnswerSchema.of(given)
    try:
        with Path(given).expanduser().open("rb") as file:
            return AnswerSchema.of(file.read(limits.REQUEST_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"cannot read the schema {given[:200]}: {error.strerror}") from None


def printable(line: str) -> str:
    """Text from Redis or a camera must not drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", line)


def report(as_json: bool, values: dict[str, Any], line: str | None = None) -> None:
    """Without `line`, people get one row per value."""
    if line is None:
        width = max(map(len, values))
        line = "\n".join(f"{key.replace('_', ' '):{width}}  {_plain(value)}" for key, value in values.items())
    with _PRINTING:
        print(json.dumps(values, default=repr) if as_json else printable(line), flush=True)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{key.replace('_', ' ')} {f'({_plain(v)})' if isinstance(v, dict) else _plain(v)}"
            for key, v in value.items()
        )
    return f"{value:,}" if type(value) is int else "unknown" if value is None else str(value)


def check_sinks(config: Config) -> None:
    """Where their libraries are installed. Elsewhere a worker finds an address that cannot work, and says so."""
    if importlib.util.find_spec("apprise"):
        from stillskip.notify.sinks.registry import check_configured_sinks

        check_configured_sinks(config)
