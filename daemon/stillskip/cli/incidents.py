"""Commands for incidents, and for where their alerts go."""

import getpass
import time
from dataclasses import replace
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import configure, report
from stillskip.cli.learning import teacher_of
from stillskip.cli.options import text
from stillskip.config import Config, Watch
from stillskip.config.fields import validate
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.store import ConfigStore
from stillskip.units import format_time, parse_range, parse_time


def _line(shown: dict[str, Any]) -> str:
    states = filter(None, ("open" * shown["open"], shown["state"], "unconfirmed" * (shown["confirmed"] is False)))
    camera = ".".join(filter(None, (shown["camera"], shown["zone"])))
    about = f"{shown['name'] or shown['question']} ({shown['score']:.2f}, {', '.join(states)})"
    return f"{format_time(shown['time_ns'])}  {shown['id']}  {camera}  {about}  {shown['sentence'] or ''}".rstrip()


def _mark_missed(config: Config, target: str, moment: str, as_json: bool) -> None:
    time_ns = parse_time(moment, time.time_ns())
    mark = teacher_of(config, target).mark_missed(time_ns, getpass.getuser())
    score = "kept quiet by a wrong mark" if mark.score is None else f"{mark.score:.2f}"
    values = {"id": mark.id, "state": "missed", "time_ns": mark.time_ns, "score": mark.score}
    report(as_json, values, f"{format_time(mark.time_ns)}  {mark.id}  {target} ({score}, missed)")


def incidents(
    camera: Annotated[str | None, text("Only this one.", "NAME")] = None,
    state: Annotated[str | None, text("Only those that are open, new, acknowledged, right or wrong.", "NAME")] = None,
    last: options.Last = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 1000,
    acknowledge: Annotated[str | None, text("Say that this one has been seen.", "ID")] = None,
    wrong: Annotated[str | None, text("Mark it wrong: its watch stays quiet for scenes like it.", "ID")] = None,
    right: Annotated[str | None, text("Mark it right, for tune.", "ID")] = None,
    missed: Annotated[
        tuple[str, str] | None, typer.Option(help="Mark a moment that a watch missed.", metavar="CAMERA/WATCH TIME")
    ] = None,
    undo: Annotated[str | None, text("Take a mark back.", "ID")] = None,
    archive: options.ArchivePlace = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    as_json: options.Json = False,
    tag: options.Tag = None,
) -> None:
    """List the incidents of all cameras, newest first, or act on one."""
    loaded = configure(config, {"archive": archive, "redis": redis, "fleet": fleet}, quiet=True)
    since_ns, until_ns = parse_range(last, since, until)
    if missed:
        return _mark_missed(loaded, *missed, as_json)
    from stillskip.archive.library import Library
    from stillskip.incidents.incident import IncidentQuery, check_state

    wanted = IncidentQuery(camera and limits.check_name(camera), check_state(state), None, since_ns or 0, limit=limit)
    incidents = Library.open(loaded).incidents
    found = [incidents.acknowledge(acknowledge, getpass.getuser())] if acknowledge else []
    found += [incidents.mark(right, True, getpass.getuser())] if right else []
    found += [incidents.mark(wrong, False, getpass.getuser())] if wrong else []
    found += filter(None, [incidents.undo_mark(undo)] if undo else [])
    if not (acknowledge or right or wrong or undo):
        found = incidents.page(replace(wanted.until(until_ns), among=CameraScope(incidents.fleet).tagged(tag)))
    for incident in found:
        report(as_json, shown := incident.shown(loaded.settings.console_url), _line(shown))


def test_sinks(
    addresses: Annotated[
        list[str] | None, typer.Argument(metavar="[ADDRESS]...", help="Default: all in --config or the fleet.")
    ] = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    as_json: options.Json = False,
) -> None:
    """Send a test, with a picture, to each place where alerts go."""
    loaded = configure(config, {"redis": redis, "fleet": fleet}, quiet=True)
    from stillskip.notify.sinks.registry import tested

    settings = loaded.settings
    if addresses:
        outcomes = tested(settings, [validate(Watch, {"question": "?", "notify": addresses})])
    else:
        stored = ConfigStore.followed(loaded, Connection(settings.redis_url()))
        watches = [
            *settings.watch,
            *(each for name in sorted(stored.names) for each in stored.stored(name).camera.watch),
        ]
        outcomes = tested(settings, watches, with_own=True)
    if not outcomes:
        raise ConfigError("there is no sink to test: give an ADDRESS, or --config with webhook, notify or mqtt")
    for outcome in outcomes:
        warning = f", but {outcome['warning']}" if "warning" in outcome else ""
        report(as_json, outcome, f"{outcome['sink']}: {outcome['error'] or 'delivered'}{warning}")
    raise typer.Exit(0 if all(outcome["delivered"] for outcome in outcomes) else 1)
