"""Commands for watches: running them, and tuning them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import configure, read_schema, report, settings_among
from stillskip.cli.options import text
from stillskip.config import Watch
from stillskip.config.fields import validate
from stillskip.errors import ConfigError, StillskipError
from stillskip.records.scores import scores_stream
from stillskip.runtime import Service
from stillskip.units import format_time, parse_range

Threshold = Annotated[str | None, text("Raise at this calibrated score. Default: 0.7.", "NUMBER")]
Cooldown = Annotated[str | None, text("Least time between two raises. Default: 10s.", "DURATION")]
For = Annotated[str | None, typer.Option("--for", help="Raise only once it has lasted this long.", metavar="DURATION")]
Zone = Annotated[str | None, text("Look only at this zone of the camera.", "NAME")]
Choices = Annotated[str | None, text("Report which of these is the answer, such as 0,1,2,more.", "A,B,...")]
LooksFor = Annotated[str | None, text("Ask the model this, in place of what is understood.", "QUESTION")]
Negate = Annotated[bool, typer.Option("--negate", help="Raise when the answer is no.")]
And = Annotated[list[str] | None, typer.Option("--and", help="A question that must hold too.", metavar="QUESTION")]
Presets = Annotated[list[str] | None, text("A tested question, such as person, animal, fire or parcel.", "NAME")]

_SUBJECTS = {
    "clip": "{clip}: {watch}",
    "still": "{still}: {watch}",
    "watch": "{watch}",
    "size": "Subjects of {size} of the height",
    "total": "In all",
}


def _conditions(negate: bool, also: list[str] | None) -> dict[str, Any]:
    return {"negate": negate or None, "all": [{"question": question} for question in also] if also else None}


def _watches(questions: list[str] | None, presets: list[str] | None, given: dict[str, Any]) -> list[Any]:
    chosen = {key: value.split(",") if key == "choices" else value for key, value in given.items() if value is not None}
    asked = [{"question": question} for question in questions or ()] + [{"preset": preset} for preset in presets or ()]
    if "schema" in chosen:
        chosen["schema"], asked = read_schema(chosen["schema"]).as_given, asked or [{}]
    if chosen and not asked:
        flag = next(iter(chosen)).replace("all", "and").replace("_", "-")
        raise ConfigError(f"--{flag} goes with a QUESTION; a standing question has its own in the file")
    if "name" in chosen and len(asked) > 1:
        raise ConfigError("--name goes with one QUESTION")
    return [validate(Watch, each | chosen) for each in asked]


def _show(note: Mapping[str, Any], as_json: bool) -> None:
    about = note.get("name") or note.get("question")
    match note["type"]:
        case "caption":
            what = note["text"]
        case "skipped":
            what = f"skipped {format_time(note['since_ns'])} to {format_time(note['until_ns'])} ({note['reason']})"
        case "changed":
            what = f"changed to {note['value']} at {note['pts']:.1f} s: {about}"
        case kind:
            detail = note.get("reason") or f"{note['score']:.2f}"
            what = f"{kind} ({detail}) at {note['pts']:.1f} s: {about}"
    what += " (late)" if note.get("late") else ""
    camera = f"{note['camera']}.{note['zone']}" if note.get("zone") else note["camera"]
    report(as_json, dict(note), f"{format_time(note['time_ns'])}  {camera}  {what}")


def watch(
    camera: Annotated[
        str | None, typer.Argument(help="Default: every camera with standing questions in --config.")
    ] = None,
    questions: Annotated[list[str] | None, typer.Argument(metavar="[QUESTION]...", help="Yes/no questions.")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Work through what is stored, then exit.")] = False,
    captions: Annotated[
        bool, typer.Option("--captions", help="Also keep one line of history per active period.")
    ] = False,
    preset: Presets = None,
    name: Annotated[str | None, text("What alerts call the watch.", "TEXT")] = None,
    webhook: Annotated[str | None, text("POST each alert here.", "URL")] = None,
    threshold: Threshold = None,
    cooldown: Cooldown = None,
    least: For = None,
    zone: Zone = None,
    schedule: Annotated[str | None, text("Such as 'Mon-Fri 22:00-06:00 Europe/London'.", "TEXT")] = None,
    choices: Choices = None,
    schema: options.Schema = None,
    looks_for: LooksFor = None,
    negate: Negate = False,
    also: And = None,
    http: options.HealthHttp = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    model: options.Model = None,
    engine: options.Engine = None,
    engine_model: options.EngineModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    log_level: options.LogLevel = None,
    as_json: options.Json = False,
    fleet: options.FleetName = None,
    notify: Annotated[list[str] | None, text("Send each alert here too, such as ntfy://HOST/TOPIC.", "ADDRESS")] = None,
    confirm: Annotated[str | None, text("A server with OpenAI's API, for a second opinion.", "URL")] = None,
    archive: options.ArchivePlace = None,
) -> None:
    """Raise and clear alerts on questions. Start it several times to share the cameras."""
    flags = settings_among(locals(), "http", "captions") | {"worker_http": http}
    chosen: dict[str, Any] = {
        "name": name,
        "webhook": webhook,
        "notify": notify or None,
        "confirm": confirm,
        "zone": zone,
    }
    chosen |= {"threshold": threshold, "cooldown": cooldown, "for": least, "schedule": schedule, "choices": choices}
    watches = _watches(
        questions, preset, chosen | {"looks_for": looks_for, "schema": schema} | _conditions(negate, also)
    )
    if watches and camera is None:
        raise ConfigError("--preset and --schema go with a CAMERA")
    with Service() as service:  # it catches SIGHUP during the slow imports too
        from stillskip.watch.plan import WatchRequest
        from stillskip.worker.process import run_worker

        request = WatchRequest(camera and limits.check_name(camera), watches, captions, replay)
        only_given = replay and model is not None
        run_worker(service, lambda: configure(config, flags), request, lambda note: _show(note, as_json), only_given)


def scores(
    camera: str,
    question: Annotated[str | None, typer.Argument(help="As the watch has it, or the watch's name.")] = None,
    preset: Presets = None,
    threshold: Annotated[str | None, text("Show the alerts that this would have raised.", "NUMBER")] = None,
    cooldown: Cooldown = None,
    least: For = None,
    zone: Zone = None,
    choices: Choices = None,
    schema: options.Schema = None,
    by_hour: Annotated[bool, typer.Option("--by-hour", help="Sum its answers up for each hour.")] = False,
    negate: Negate = False,
    also: And = None,
    last: options.Last = None,
    since: options.Since = None,
    until: options.Until = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    as_json: options.Json = False,
) -> None:
    """Show a watch's scores over time, or try another threshold on them. No model is loaded."""
    chosen = {"threshold": threshold, "cooldown": cooldown, "for": least, "zone": zone, "choices": choices}
    chosen["schema"] = schema
    if len(watches := _watches([question] if question else [], preset, chosen | _conditions(negate, also))) != 1:
        raise ConfigError("give one QUESTION or --preset")
    loaded = configure(config, {"redis": redis, "fleet": fleet}, quiet=True)
    since_ns, until_ns = parse_range(last, since, until)
    from stillskip.archive.library import Library
    from stillskip.watch.alert_state import alerts_of
    from stillskip.watch.known import as_known
    from stillskip.watch.scores.hourly import hourly

    library = Library.open(loaded)
    asked = as_known(library.incidents, library.reader, limits.check_name(camera), watches[0])
    spans = library.reader.scores(camera, **asked.scored_as, since=since_ns, until=until_ns)
    if not spans:
        raise StillskipError(f"no scores of that question are stored for camera {camera} in that time; run watch first")
    lesson = library.incidents.taught(camera).lesson_for(scores_stream(**asked.scored_as), asked.threshold)
    learned = lesson.threshold if lesson and not threshold else None
    if by_hour:
        for hour in hourly(asked, spans, learned):
            report(as_json, {"camera": camera} | asdict(hour), f"{format_time(hour.since_ns)[:16]}  {hour.in_words()}")
        return
    if threshold or cooldown or least:
        for note in alerts_of(camera, asked, spans, learned):
            _show(note, as_json)
        return
    for span in spans:
        reading = {"value" if isinstance(span.reading, str) else "score": span.reading}
        reading |= {"answer": json.loads(str(span.reading))} if asked.answer_schema else {}
        values = {"camera": camera, "time_ns": span.time_ns, "until_ns": span.until_ns, "pts": span.pts} | reading
        report(as_json, values, f"{format_time(span.time_ns)} to {format_time(span.until_ns)[11:]}  {span.reading}")


def evaluate(
    file: Annotated[Path, typer.Argument(help="A TOML file of watches, clips and stills, or a CSV of stills.")],
    config: options.ConfigFile = None,
    model: options.Model = None,
    engine: options.Engine = None,
    engine_model: options.EngineModel = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    as_json: options.Json = False,
) -> None:
    """Score watches against labelled clips and stills: events found, false alarms and delay."""
    loaded = configure(config, settings_among(locals()), quiet=True)
    from stillskip.bench.labels import read_labels

    labels = read_labels(file, loaded)
    from stillskip.bench.evaluation import Evaluation

    for figures in Evaluation(labels, loaded).run():
        kind, is_right = figures["type"], figures["found"] == figures["events"] and not figures["false_alarms"]
        false = "" if kind == "size" else f", {figures['false_alarms']} false alarms"
        delay = "" if figures["median_delay_s"] is None else f", median delay {figures['median_delay_s']:.1f} s"
        line = f"{_SUBJECTS[kind].format_map(figures)}: found {figures['found']} of {figures['events']}{false}{delay}"
        if as_json or kind not in ("clip", "still") or not is_right:
            report(as_json, figures, line)
