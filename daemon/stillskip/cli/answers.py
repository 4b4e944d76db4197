"""The command that puts a question to an LLM."""

import itertools
import json
import sys
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import configure, printable, read_schema, report, settings_among
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.store import fleet_for_masks
from stillskip.units import format_time, iso_time, parse_range


def _paragraph_of(piece: dict[str, Any]) -> tuple[str, str | None, int, int, str]:
    whole = piece["text"] if piece["kind"] in ("notice", "caption") else ""
    return piece["kind"], piece["camera"], piece["since_ns"], piece["until_ns"], whole


def ask(
    camera: Annotated[str, typer.Argument(help="One, several separated by commas, or * for all.")],
    question: str,
    last: options.Last = None,
    since: options.Since = None,
    until: options.Until = None,
    budget: Annotated[int, typer.Option(min=1, help="Video tokens to spend.")] = 2048,
    max_tokens: Annotated[int, typer.Option(min=1, help="Length of the answer.")] = 128,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    model: options.Model = None,
    engine: options.Engine = None,
    engine_model: options.EngineModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.Json = False,
    archive: options.ArchivePlace = None,
    fleet: options.FleetName = None,
    schema: options.Schema = None,
    tag: options.Tag = None,
) -> None:
    """Answer a question about a time range, by default all that is stored. A running worker does the work."""
    loaded = configure(config, settings_among(locals()), quiet=True)
    limits.check_question(question)
    since_ns, until_ns = parse_range(last, since, until)
    cameras = [] if camera == "*" else [limits.check_name(name.strip()) for name in camera.split(",")]
    wanted: dict[str, Any] = {"question": question, "budget": budget, "max_tokens": max_tokens}
    wanted |= {"schema": read_schema(schema).text} if schema is not None else {}
    from stillskip.llm.questions import QuestionClient, open_reader

    # Whoever names a model or an engine wants that one, and not a worker's.
    only_here = any((model, engine, engine_model, device, dtype))
    stored, reader = fleet_for_masks(loaded), open_reader(loaded.settings, may_lack_redis=True)
    cameras = cameras if tag is None else CameraScope(stored).to_ask_about(cameras, tag, reader.cameras())
    questions = QuestionClient(stored, reader, only_here)
    pieces = questions.put("ask", cameras=cameras, since_ns=since_ns, until_ns=until_ns, **wanted)
    for (kind, about, start, end, _), paragraph in itertools.groupby(pieces, _paragraph_of):
        if as_json:
            parts = list(paragraph)
            moments = [{"camera": name, "time_ns": at, "time": iso_time(at)} for name, at in parts[0]["moments"]]
            values = {"type": kind, "camera": about, "since_ns": start, "until_ns": end}
            said = "".join(part["text"] for part in parts).strip()
            parsed = {"answer": json.loads(said)} if schema and kind == "answer" else {}
            report(True, values | {"text": said, "moments": moments} | parsed)
            continue
        if schema and kind == "answer":  # alone on the standard output, for a program to read
            print(printable(next(paragraph)["text"]))
            continue
        stream = sys.stderr if schema else sys.stdout
        first, final, place = format_time(start), format_time(end), f" {about}" if about and len(cameras) != 1 else ""
        print(printable(f"[{first} to {final.removeprefix(first[:11])}]{place} {kind}:"), end="", file=stream)
        for n, piece in enumerate(paragraph):
            print(printable(piece["text"] if n else f" {piece['text'].lstrip()}"), end="", flush=True, file=stream)
        print(file=stream)
