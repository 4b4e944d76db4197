"""Commands that keep an archive, and search it."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import configure, report, settings_among
from stillskip.cli.options import text
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError, StillskipError
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.store import fleet_for_masks
from stillskip.fleet.store.masks import Masks
from stillskip.records.archive import archive_name
from stillskip.records.problems import log_problem
from stillskip.runtime import Service
from stillskip.units import format_size, format_time, iso_time, parse_range


def _show(note: dict[str, Any], as_json: bool) -> None:
    counts = "{records} records, {pictures} pictures, {moments} moments, {episodes} episodes"
    what = note["text"] if note["type"] == "caption" else f"{counts.format_map(note)}, {format_size(note['bytes'])}"
    report(as_json, note, f"{format_time(note['since_ns'])}  {note['camera']}  {what}")


def archive(
    archive: options.ArchivePlace = None,
    replay: Annotated[bool, typer.Option("--replay", help="Take what Redis holds, then exit.")] = False,
    captions: Annotated[bool, typer.Option(help="Have the LLM describe each episode.")] = True,
    forget: Annotated[str | None, text("Delete this camera's history, here and in Redis, then exit.", "CAMERA")] = None,
    new: Annotated[bool, typer.Option("--new", help="Begin again where an archive has vanished, then exit.")] = False,
    http: options.HealthHttp = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    engine: options.Engine = None,
    device: options.Device = None,
    log_level: options.LogLevel = None,
    as_json: options.Json = False,
) -> None:
    """Keep episodes, incidents and pictures for longer than Redis does. Start it several times to share the work."""
    loaded = configure(config, settings_among(locals(), "http", "captions") | {"worker_http": http})
    if forget is not None:
        from stillskip.archive.library import Library
        from stillskip.archive.purge import forget as forget_camera

        for name in forget_camera(Library.open(loaded), limits.check_name(forget)):
            report(as_json, {"type": "forgotten", "camera": name}, f"The history of {name} is deleted.")
        return
    from stillskip.archive.archiver import Archiver

    with Service() as service:
        archiver = Archiver(service, loaded, lambda note: _show(note, as_json), replay, anew=new)
        if new:
            report(as_json, {"type": "ready", "archive": loaded.settings.archive}, "The archive is there.")
        elif replay:
            archiver.replay(captions)
        else:
            service.run(archiver.follow(captions))


def find(
    words: Annotated[str, typer.Argument(metavar="TEXT", help="Such as 'a red van'.")],
    archive: options.ArchivePlace = None,
    camera: Annotated[list[str] | None, text("Only this one; it may be repeated.", "NAME")] = None,
    last: options.Last = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, typer.Option(min=1, max=limits.FOUND, help="The most moments.")] = 10,
    check: Annotated[bool, typer.Option("--check", help="Have the VLM check the best few.")] = False,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    engine: options.Engine = None,
    fleet: options.FleetName = None,
    as_json: options.Json = False,
    tag: options.Tag = None,
) -> None:
    """Find moments in the archive by plain words, best first."""
    loaded = configure(config, settings_among(locals()), quiet=True)
    settings = loaded.settings
    if settings.archive is None:
        raise ConfigError("give the archive's folder or URL, with --archive or the setting archive")
    since_ns, until_ns = parse_range(last, since, until)
    from stillskip.archive import search
    from stillskip.coord.request_pool import RequestPool
    from stillskip.records.archive.store import ArchiveStore

    words, store, vector = search.check_words(words), ArchiveStore(settings.archive, log_problem), None
    for name in set(camera or ()) - set(known := store.cameras() if camera else []):
        raise StillskipError(f"the archive has no camera {name}; there are: {', '.join(known) or 'none'}")
    archivers = RequestPool(Connection(settings.redis_url()), "archiver", archive_name(settings.archive))
    with suppress(StillskipError):  # no archiver has the model loaded
        vector = search.vector_from_archiver(archivers, words)
    if vector is None:
        from stillskip.archive.embedder import Embedder

        vector = Embedder(store.archive.search_model).of_words(words)
    stored, count = fleet_for_masks(loaded), max(limit, search.CHECKED * check)
    if tag is not None:
        camera = CameraScope(stored).with_zones(CameraScope(stored).chosen(camera or (), tag, known.__contains__) or ())
    found = search.search(store.archive, Masks(stored), vector, camera or (), since_ns, until_ns, count)
    if check:
        from stillskip.llm.questions import QuestionClient, open_reader

        questions = QuestionClient(stored, open_reader(settings, may_lack_redis=True), only_here=engine is not None)
        found = search.checked(found, words, questions.put)
    if found and not as_json and not any(each.is_good for each in found):
        typer.echo("Nothing is a good match. These are the nearest moments:", err=True)
    for each in found[:limit]:
        picture = store.archive.files.address(each.file)
        values = {"camera": each.camera, "time_ns": each.time_ns, "time": iso_time(each.time_ns), "score": each.score}
        values |= {"picture": picture, "good": each.is_good} | ({"checked": each.checked} if check else {})
        verdict = "" if each.checked is None else f"  checked {each.checked:.2f}"
        verdict += "" if each.is_good else "  doubtful"
        report(as_json, values, f"{format_time(each.time_ns)}  {each.camera}  {each.score:.3f}{verdict}  {picture}")
    if not found and not as_json:
        typer.echo("No pictures are archived for that time.", err=True)
