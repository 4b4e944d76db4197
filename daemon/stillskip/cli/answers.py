"""The command that puts a question to an LLM."""

import itertools
from typing import Annotated

import typer

from stillskip import limits
from stillskip.cli.common import (
    ConfigFile,
    Device,
    Dtype,
    Json,
    Last,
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
    from stillskip.llm.routing import Backends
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
