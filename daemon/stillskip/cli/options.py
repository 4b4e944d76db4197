"""Options that several commands take. One that is left at None falls to the variables and the file."""

from pathlib import Path
from typing import Annotated, Any

import typer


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
Tag = Annotated[str | None, text("Only the cameras with this tag.", "TAG")]
Last = Annotated[str | None, text("The latest stretch of time, such as 30s or 2h.", "DURATION")]
Since = Annotated[str | None, text("A local time, such as 2am, 'yesterday 22:00' or 2026-03-01T14:30.", "TIME")]
Until = Annotated[str | None, text("A local time.", "TIME")]
Engine = Annotated[str | None, text("A vLLM server. Default: transformers, in this process.", "URL")]
EngineModel = Annotated[str | None, text("The server's name for the records' model, where it cannot be told.", "NAME")]
FleetName = Annotated[str | None, text("The fleet whose stored cameras and watches to use.", "NAME")]
Http = Annotated[str | None, text("HOST:PORT, or off. Default: 127.0.0.1:8787.", "ADDRESS")]
Shard = Annotated[str | None, text("Run share I of N of the cameras, counting from 0.", "I/N")]
Sources = Annotated[
    list[str] | None, typer.Argument(metavar="[[NAME=]SOURCE]...", help="Files, folders, URLs, webcams, or whip.")
]
StateDir = Annotated[str | None, text("Holds the spool, the API's token and the cameras.", "FOLDER")]
HealthHttp = Annotated[str | None, text("Serve health checks and metrics here. Default: off.", "HOST:PORT")]
Schema = Annotated[str | None, text("Answer in JSON that fits this JSON Schema: a file, or the JSON itself.", "FILE")]
