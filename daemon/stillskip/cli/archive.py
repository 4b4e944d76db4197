"""Commands that keep an archive, and search it."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli.answers import Engine
from stillskip.cli.common import (
    ArchivePlace,
    ConfigFile,
    Device,
    Json,
    Last,
    LogLevel,
    Redis,
    Since,
    Until,
    configure,
    report,
    text,
)
from stillskip.cli.fleet import FleetName
from stillskip.errors import ConfigError, StillskipError
from stillskip.units import format_size, format_time, iso_time, parse_range


def _show(note: dict[str, Any], as_json: bool) -> None:
    counts = "{records} records, {pictures} pictures, {moments} moments, {episodes} episodes"
    what = note["text"] if note["type"] == "caption" else f"{counts.format_map(note)}, {format_size(note['bytes'])}"
    report(as_json, note, f"{format_time(note['since_ns'])}  {note['camera']}  {what}")


def archive(
    archive: ArchivePlace = None,
    replay: Annotated[bool, typer.Option("--replay", help="Take what Redis holds, then exit.")] = False,
    captions: Annotated[bool, typer.Option(help="Have the LLM describe each episode.")] = True,
    forget: Annotated[str | None, text("Delete this camera's history, here and in Redis, then exit.", "CAMERA")] = None,
    http: Annotated[str | None, text("Serve health checks and metrics here. Default: off.", "HOST:PORT")] = None,
    config: ConfigFile = None,
    redis: Redis = None,
    fleet: FleetName = None,
    engine: Engine = None,
    device: Device = None,
    log_level: LogLevel = None,
    as_json: Json = False,
) -> None:
    """Keep episodes, incidents and pictures for longer than Redis does. Start it several times to share the work."""
    flags = {"archive": archive, "redis": redis, "fleet": fleet, "engine": engine, "device": device}
    loaded = configure(config, flags | {"log_level": log_level, "worker_http": http})
    if forget is not None:
        from stillskip.archive.library import Library
        from stillskip.archive.purge import forget as forget_camera

        for name in forget_camera(Library.open(loaded), limits.check_name(forget)):
            report(as_json, {"type": "forgotten", "camera": name}, f"The history of {name} is deleted.")
        return
    from stillskip.archive.archiver import Archiver

    archiver = Archiver(loaded, lambda note: _show(note, as_json), replay)
    (archiver.replay if replay else archiver.follow)(captions)


def find(
    words: Annotated[str, typer.Argument(metavar="TEXT", help="Such as 'a red van'.")],
    archive: ArchivePlace = None,
    camera: Annotated[list[str] | None, text("Only this one; it may be repeated.", "NAME")] = None,
    last: Last = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=limits.FOUND, help="The most moments.")] = 10,
    check: Annotated[bool, typer.Option("--check", help="Have the VLM check the best few.")] = False,
    config: ConfigFile = None,
    redis: Redis = None,
    engine: Engine = None,
    fleet: FleetName = None,
    as_json: Json = False,
) -> None:
    """Find moments in the archive by plain words, best first."""
    loaded = configure(config, {"archive": archive, "redis": redis, "engine": engine, "fleet": fleet}, quiet=True)
    settings = loaded.settings
    if settings.archive is None:
        raise ConfigError("give the archive's folder or URL, with --archive or the setting archive")
    since_ns, until_ns = parse_range(last, since, until)
    from stillskip.archive import search
    from stillskip.coord.connection import Connection
    from stillskip.fleet.store.masks import Masks, fleet_for_masks
    from stillskip.records.archive.store import ArchiveStore
    from stillskip.records.problems import log_problem

    words, store, vector = search.check_words(words), ArchiveStore(settings.archive, log_problem), None
    for name in set(camera or ()) - set(known := store.cameras() if camera else []):
        raise StillskipError(f"the archive has no camera {name}; there are: {', '.join(known) or 'none'}")
    with suppress(StillskipError):  # no archiver has the model loaded
        vector = search.vector_from_archiver(Connection(settings.redis_url()), store.archive, words)
    if vector is None:
        from stillskip.archive.embedder import Embedder

        vector = Embedder(store.archive.search_model).of_words(words)
    stored, count = fleet_for_masks(loaded), max(limit, search.CHECKED * check)
    found = search.search(store.archive, Masks(stored), vector, camera or (), since_ns, until_ns, count)
    if check:
        from stillskip.llm.questions import Questions
        from stillskip.worker.process import open_reader

        questions = Questions(stored, open_reader(settings, may_lack_redis=True), only_here=engine is not None)
        found = search.checked(found, words, questions.put)
    for each in found[:limit]:
        picture = store.archive.files.address(each.file)
        values = {"camera": each.camera, "time_ns": each.time_ns, "time": iso_time(each.time_ns), "score": each.score}
        values |= {"picture": picture} | ({"checked": each.checked} if check else {})
        verdict = "" if each.checked is None else f"  checked {each.checked:.2f}"
        report(as_json, values, f"{format_time(each.time_ns)}  {each.camera}  {each.score:.3f}{verdict}  {picture}")
    if not found and not as_json:
        typer.echo("No pictures are archived for that time.", err=True)
