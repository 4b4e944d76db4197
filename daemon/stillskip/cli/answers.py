"""Commands that put questions to an LLM."""

import itertools
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli.common import (
    ConfigFile,
    Device,
    Dtype,
    Json,
    Last,
    LogLevel,
    Model,
    Redis,
    Since,
    Until,
    configure,
    printable,
    report,
    text,
)
from stillskip.errors import ConfigError
from stillskip.units import format_time, parse_range

Engine = Annotated[str | None, text("A vLLM server. Default: transformers, in this process.", "URL")]
EngineModel = Annotated[str | None, text("The server's name for the records' model, where it cannot be told.", "NAME")]


def ask(
    camera: str,
    question: str,
    last: Last = None,
    since: Since = None,
    until: Until = None,
    budget: Annotated[int, typer.Option(min=1, help="Video tokens to spend.")] = 2048,
    max_tokens: Annotated[int, typer.Option(min=1, help="Length of the answer.")] = 128,
    config: ConfigFile = None,
    redis: Redis = None,
    model: Model = None,
    engine: Engine = None,
    engine_model: EngineModel = None,
    device: Device = None,
    dtype: Dtype = None,
    as_json: Json = False,
) -> None:
    """Answer a question about a time range, by default all that is stored."""
    flags = {
        "redis": redis,
        "model": model,
        "engine": engine,
        "engine_model": engine_model,
        "device": device,
        "dtype": dtype,
    }
    settings = configure(config, flags, quiet=True).settings
    if not question.strip() or len(question) > limits.QUESTION_LENGTH:
        raise ConfigError(f"the question must be 1 to {limits.QUESTION_LENGTH} characters")
    since_ns, until_ns = parse_range(last, since, until)
    from stillskip.archive.ask import Inquiry
    from stillskip.llm.backend import Backends
    from stillskip.records import Reader

    inquiry = Inquiry(Reader(settings.redis_url()), Backends(settings), limits.check_name(camera), question, max_tokens)
    pieces = inquiry.answer(since_ns, until_ns, budget)
    for (kind, start, end, _), paragraph in itertools.groupby(
        pieces, lambda p: (p.kind, p.since_ns, p.until_ns, p.text if p.kind in ("notice", "caption") else "")
    ):
        if as_json:
            report(
                True,
                {
                    "type": kind,
                    "camera": camera,
                    "since_ns": start,
                    "until_ns": end,
                    "text": "".join(p.text for p in paragraph).strip(),
                },
            )
            continue
        first, final = format_time(start), format_time(end)
        print(f"[{first} to {final.removeprefix(first[:11])}] {kind}:", end="")
        for n, piece in enumerate(paragraph):
            print(printable(piece.text if n else f" {piece.text.lstrip()}"), end="", flush=True)
        print()


def watch(
    camera: Annotated[
        str | None, typer.Argument(help="Default: every camera with standing questions in --config.")
    ] = None,
    questions: Annotated[list[str] | None, typer.Argument(metavar="[QUESTION]...", help="Yes/no questions.")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Work through what is stored, then exit.")] = False,
    captions: Annotated[
        bool, typer.Option("--captions", help="Also keep one line of history per active period.")
    ] = False,
    webhook: Annotated[str | None, text("POST each alert here.", "URL")] = None,
    threshold: Annotated[str | None, text("Raise at this calibrated score. Default: 0.7.", "NUMBER")] = None,
    cooldown: Annotated[str | None, text("Least time between two raises. Default: 10s.", "DURATION")] = None,
    config: ConfigFile = None,
    redis: Redis = None,
    model: Model = None,
    engine: Engine = None,
    engine_model: EngineModel = None,
    device: Device = None,
    dtype: Dtype = None,
    log_level: LogLevel = None,
    as_json: Json = False,
) -> None:
    """Raise and clear alerts on yes/no questions. Start it several times to share the work."""
    flags = {
        "redis": redis,
        "model": model,
        "engine": engine,
        "engine_model": engine_model,
        "device": device,
        "dtype": dtype,
    }
    loaded = configure(config, flags | {"log_level": log_level})
    from stillskip.config import Watch
    from stillskip.config.fields import validate
    from stillskip.watch.process import run_worker

    options = {
        key: value
        for key, value in {"webhook": webhook, "threshold": threshold, "cooldown": cooldown}.items()
        if value is not None
    }
    if options and not questions:
        raise ConfigError(f"--{next(iter(options))} goes with a QUESTION; a standing question has its own in the file")
    watches = [validate(Watch, {"question": question} | options) for question in questions or ()]

    def show(note: dict[str, Any]) -> None:
        layout = "{text}" if note["type"] == "caption" else "{type} ({score:.2f}) at {pts:.1f} s: {question}"
        what = layout.format_map(note)
        report(as_json, note, f"{format_time(note['time_ns'])}  {note.get('camera')}  {what}")

    run_worker(loaded, camera and limits.check_name(camera), watches, captions, replay, show)
