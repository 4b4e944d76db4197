"""Commands that store a fleet's cameras, and show them."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import check_sinks, configure, printable, report
from stillskip.config import Config
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError
from stillskip.fleet.placement.members import Members
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.sites.camera_list import CameraList, read_camera_list
from stillskip.fleet.sites.importer import import_cameras
from stillskip.fleet.store import FileSettings, export
from stillskip.fleet.store.config_store import ConfigStore

_SIGNS = {"added": "+", "removed": "-", "changed": "~", "kept": "="}


def open_fleet(config: Config) -> ConfigStore:
    if config.settings.fleet is None:
        raise ConfigError("give the fleet's name, with --fleet or the setting fleet")
    fleet = ConfigStore(config, Connection(config.settings.redis_url()))
    fleet.sync()
    return fleet


def _line(change: dict[str, Any]) -> str:
    start = f"{_SIGNS[change['change']]} {change['camera'] or 'defaults'}"
    if "setting" not in change:
        return f"{start}  {change['source'] or ''}"
    values = [str(change[key]) for key in ("was", "value") if change.get(key) is not None]
    note = " (it stays hidden until the API or the page removes it)" if change["change"] == "kept" else ""
    return f"{start}  {change['setting']}: {' -> '.join(values)}{note}"


def apply(
    file: Annotated[Path, typer.Argument(help="A configuration file.")],
    fleet: options.FleetName = None,
    origin: Annotated[
        str | None, typer.Option("--as", help="Which earlier file it replaces. Default: its own name.", metavar="NAME")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would change.")] = False,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Store a file's cameras and watches in a fleet, and print what changed."""

    flags = {"fleet": fleet, "redis": redis}
    applied = configure(file, flags, quiet=True)
    if config:  # it says where the fleet is, and nothing about cameras
        own = configure(config, flags, quiet=True).settings
        keys = own.model_fields_set & {"redis", "redis_password_file", "fleet", "fleet_key", "fleet_key_file"}
        applied = replace(applied, settings=applied.settings.model_copy(update={k: getattr(own, k) for k in keys}))
    check_sinks(applied)
    changes = [change.shown() for change in open_fleet(applied).apply(FileSettings.of(applied, origin), dry_run)]
    for change in changes:
        report(as_json, change, _line(change))
    if not changes and not as_json:
        print("Nothing changed.")


def _read_list(file: Path, encoding: str | None) -> CameraList:
    try:
        with file.open("rb") as opened:
            return read_camera_list(opened.read(limits.CONFIG_BYTES + 1), encoding)
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None


def import_(
    file: Annotated[Path, typer.Argument(help="A CSV file, with the columns source and name or title at least.")],
    fleet: options.FleetName = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would change.")] = False,
    encoding: Annotated[str | None, options.text("The file's, such as windows-1252. Default: UTF-8.", "NAME")] = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Add a list of cameras to a fleet, or change them. If any row is wrong, nothing is stored."""
    loaded = configure(config, {"fleet": fleet, "redis": redis}, quiet=True)
    listed, stored = _read_list(file, encoding), open_fleet(loaded)
    result = import_cameras(stored, listed, CameraScope(stored), dry_run)
    for row in result.rows:
        about = row.error or "  ".join(filter(None, (row.source, row.title, ", ".join(row.tags))))
        report(as_json, vars(row), f"line {row.line}  {row.outcome}  {row.name}  {about}")
    if result.ignored_columns:
        typer.echo(printable(f"These columns are no setting: {', '.join(result.ignored_columns)}"), err=True)
    if errors := result.counts.get("error"):
        raise ConfigError(f"nothing is imported, since {errors} of {len(result.rows)} rows are wrong")


def fleet(
    name: Annotated[str | None, typer.Argument(help="Default: the setting fleet.")] = None,
    as_toml: Annotated[bool, typer.Option("--toml", help="Print the stored cameras as a file for apply.")] = False,
    secrets: Annotated[bool, typer.Option("--secrets", help="With --toml: include secrets, as plain text.")] = False,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    as_json: options.Json = False,
) -> None:
    """Show a fleet's members, and who runs which camera."""
    stored = open_fleet(configure(config, {"fleet": name, "redis": redis}, quiet=True))
    if as_toml:
        sys.stdout.write(export.as_toml(stored, secrets))
        return
    layout = Members(stored.connection, stored.name).look()
    for member, about in sorted(layout.members.items()):
        cameras = layout.plan.get(member, [])
        values = {key: value for key, value in vars(about).items() if key != "public_key"}
        load = f"{len(cameras)} of {about.capacity} cameras" if about.role == "daemon" else ""
        words = (member, about.role, load, about.model, "leaving" * about.leaving, about.problem)
        report(as_json, {"type": "member", "name": member, "cameras": cameras} | values, "  ".join(filter(None, words)))
    unplaced = [camera for camera in stored.active if camera not in layout.owners]
    for camera in unplaced:
        reason = layout.why_unplaced(camera)
        report(as_json, {"type": "unplaced", "camera": camera, "reason": reason}, f"{camera} is not running: {reason}")
    totals = {"type": "total", "cameras": len(stored.names), "unplaced": len(unplaced), "members": len(layout.members)}
    report(as_json, totals, "Cameras: {cameras}, of which unplaced: {unplaced}. Members: {members}.".format(**totals))
