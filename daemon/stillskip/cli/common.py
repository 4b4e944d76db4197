"""Options and output that several commands share. An option left at None falls to variables and the file."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from stillskip.config import Config

_PRINTING = threading.Lock()  # `print` writes a line and its end separately, and a worker's threads all report


def text(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file.", metavar="FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
Redis = Annotated[str | None, text("Default: redis://localhost:6379.", "URL")]
ArchivePlace = Annotated[str | None, text("A folder, or s3://BUCKET/PATH.", "FOLDER_OR_URL")]
Model = Annotated[str | None, text("A hub name or a folder.", "NAME")]
Device = Annotated[str | None, text("auto (the default), cpu, cuda or cuda:N.", "NAME")]
Dtype = Annotated[str | None, text("auto (the default), float32, bfloat16, float16 or int8.", "NAME")]
Fps = Annotated[str | None, text("Sampled frames per second of source time. Default: 2.", "NUMBER")]
Steps = Annotated[str | None, text("Steps per clip. Default: 8.", "NUMBER")]
Ratio = Annotated[str | None, text("Share of tokens dropped, in [0, 1). Default: 0.75.", "NUMBER")]
MaxError = Annotated[str | None, text("How far a stored step may be from the unpruned one. Default: 0.15.", "NUMBER")]
Mode = Annotated[str | None, text("ratio (the default) or adaptive.", "NAME")]
Decode = Annotated[str | None, text("all (the default), or lazy: only keyframes while the scene is quiet.", "NAME")]
Background = Annotated[
    bool | None, typer.Option("--background/--no-background", help="Learn usual movement, and skip it. Default: on.")
]
MaxPixels = Annotated[str | None, text("Pixel budget, for models that keep a picture's aspect.", "NUMBER")]
Threads = Annotated[str | None, text("CPU threads for the tower.", "NUMBER")]
LogLevel = Annotated[str | None, text("debug, info (the default), warning or error.", "NAME")]
Last = Annotated[str | None, text("The latest stretch of time, such as 30s or 2h.", "DURATION")]
Since = Annotated[str | None, text("A local time, such as 2am, 'yesterday 22:00' or 2026-03-01T14:30.", "TIME")]
Until = Annotated[str | None, text("A local time.", "TIME")]


def configure(path: Path | None, flags: dict[str, Any], sources: Sequence[str] = (), quiet: bool = False) -> Config:
    """Loads the configuration and starts logging."""
    from stillskip.config import load
    from stillskip.runtime import logs

    config = load(path, flags, sources)
    chosen = "log_level" in config.settings.model_fields_set
    logs.configure("warning" if quiet and not chosen else config.settings.log_level)
    return config


def redis_url(flag: str | None, path: Path | None) -> str:
    """Without a file this needs only the base install."""
    if path or os.environ.keys() & {"STILLSKIP_CONFIG", "STILLSKIP_REDIS_PASSWORD_FILE"}:
        from stillskip.config import load

        return load(path, {"redis": flag}).settings.redis_url()
    return flag or os.environ.get("STILLSKIP_REDIS") or "redis://localhost:6379"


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
