"""Commands that run, check and look at the daemon."""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from stillskip.cli import options
from stillskip.cli.common import configure, printable, report, settings_among
from stillskip.cli.options import text
from stillskip.errors import ConfigError, StillskipError
from stillskip.runtime import Service
from stillskip.runtime.systemd import is_part_of_up, reload_outcome, request_reload
from stillskip.units import format_time


def run(
    sources: options.Sources = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    model: options.Model = None,
    fps: options.Fps = None,
    steps: options.Steps = None,
    ratio: options.Ratio = None,
    mode: options.Mode = None,
    max_error: options.MaxError = None,
    reuse: Annotated[
        bool | None, typer.Option("--reuse/--no-reuse", help="Recompute only changed cells. Default: on.")
    ] = None,
    max_pixels: options.MaxPixels = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    threads: options.Threads = None,
    http: options.Http = None,
    shard: options.Shard = None,
    state_dir: options.StateDir = None,
    log_level: options.LogLevel = None,
    decode: options.Decode = None,
    background: options.Background = None,
    rotate: Annotated[str | None, text("Turn pictures clockwise: 90, 180 or 270.", "DEGREES")] = None,
    track: Annotated[str | None, text("Which video track or HLS rendition, from 0.", "NUMBER")] = None,
    start_time: Annotated[str | None, text("When a recording began, such as '2026-03-01 22:00'.", "TIME")] = None,
    fleet: options.FleetName = None,
    capacity: Annotated[str | None, text("The most of a fleet's cameras to run here.", "NUMBER")] = None,
    pictures: Annotated[
        bool | None,
        typer.Option("--pictures/--no-pictures", help="Keep JPEGs of change. Default: with a watch or an archive."),
    ] = None,
    archive: options.ArchivePlace = None,
) -> None:
    """Publish cameras and files to Redis."""
    flags = settings_among(locals())
    with Service() as service:
        from stillskip.fleet.placement.provider import FleetProvider
        from stillskip.pipeline.supervisor.daemon import Daemon

        daemon, app = Daemon(service, lambda: configure(config, flags, sources or ()), FleetProvider), None
        daemon.provider.handlers.metrics = daemon.probes.metrics
        if importlib.util.find_spec("apprise") and not (is_part_of_up() or daemon.files_only):  # sinks are installed
            from stillskip.notify.health.monitor import monitor_fleet

            monitor_fleet(service, daemon.store, daemon.provider.fleet, "daemon")
        if daemon.settings.http != "off" and importlib.util.find_spec("argon2"):  # the console is installed
            from stillskip.console.context import ConsoleContext
            from stillskip.console.server import console_app

            cluster, probes = daemon.provider.cluster, daemon.probes
            app = console_app(
                ConsoleContext(daemon.settings, daemon.store, cluster, probes, daemon.about, daemon.publishing)
            )
        service.run(daemon.run(app))


def demo(
    source: Annotated[str | None, typer.Argument(help="A file or URL. Default: a drawn scene.")] = None,
    model: options.Model = None,
    ratio: options.Ratio = None,
    device: options.Device = None,
    picture: Annotated[Path, typer.Option(help="Where the picture of kept cells goes.")] = Path("stillskip-demo.png"),
    describe: Annotated[bool, typer.Option(help="End with the LLM's description.")] = True,
    as_json: options.Json = False,
) -> None:
    """Run the whole pipeline on one video, with a private Redis."""
    config = configure(None, {"model": model, "ratio": ratio, "device": device, "http": "off"}, quiet=True)
    from stillskip.demo.run import demo as run_demo

    if not as_json:
        typer.echo(f"Loading {config.settings.model}; the first run downloads it.", err=True)
    for figures in run_demo(source, config, picture, describe):
        line = f"The LLM, given only the published tokens: {figures.get('description')}"
        if "description" not in figures:
            line = (
                "{frames} frames in {clips} clips\nTokens in: {tokens_in:,}   Tokens out: {tokens_out:,}\n"
                "Encoder work saved: {work_saved:.0%}\nPicture of the cells kept: {picture}"
            ).format(**figures)
        report(as_json, figures, line)


def check(
    sources: options.Sources = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    model: options.Model = None,
    device: options.Device = None,
    shard: options.Shard = None,
    as_json: options.Json = False,
    fleet: options.FleetName = None,
) -> None:
    """Validate a configuration, its model and its Redis."""
    loaded = configure(config, settings_among(locals()), sources or (), quiet=True)
    from stillskip.cli.checks import check as findings

    code = 0
    for each in findings(loaded):
        values = {"subject": each.subject, "level": each.level, "text": each.text}
        report(as_json, values, f"{each.level:8}{each.subject}: {each.text}")
        code = max(code, each.exit_code)
    raise typer.Exit(code)


def _status_row(camera: dict[str, Any]) -> list[str]:
    state = camera["status"]
    return [
        camera["name"],
        state["state"],
        "-" if state["frame_rate"] is None else f"{state['frame_rate']:.1f}",
        f"{state['tokens_in']:,}",
        f"{state['tokens_out']:,}",
        "-" if state["work_saved"] is None else f"{state['work_saved']:.0%}",
        "-" if state["lag_s"] is None else f"{state['lag_s']:.1f} s",
        "-" if state.get("load") is None else f"{state['load']:.0%}",
        str(state.get("frames_thinned", 0)),
        str(sum(state["drops"].values())),
    ]


def status(
    config: options.ConfigFile = None,
    http: options.Http = None,
    state_dir: options.StateDir = None,
    as_json: options.Json = False,
) -> None:
    """Show what a running daemon's cameras are doing."""
    settings = configure(config, {"http": http, "state_dir": state_dir}, quiet=True).settings
    from stillskip.cli.status_client import fetch_status

    whole = fetch_status(settings)
    if as_json:
        for camera in whole["cameras"]:
            report(True, camera)
        return
    print(printable(" | ".join(str(whole[key]) for key in ("model", "device", "dtype", "problem") if whole.get(key))))
    if whole.get("load") is not None:
        print(f"{'The fullest daemon' if whole.get('fleet') else 'The machine'} is {whole['load']:.0%} full.")
    titles = "CAMERA", "STATE", "FRAMES/S", "TOKENS IN", "TOKENS OUT", "SAVED", "LAG", "LOAD", "THINNED", "DROPS"
    table = Table(*titles, box=None)
    table.pad_edge = False
    for camera in whole["cameras"]:
        table.add_row(*_status_row(camera))
    # Wide enough that nothing is cut short when the output goes to a pipe.
    Console(markup=False, width=None if sys.stdout.isatty() else 250).print(table)
    for camera in whole["cameras"]:
        if camera["status"].get("short"):
            print(printable(f"{camera['name']}: the machine is short, so its movement is thinned"))
        if error := camera["status"]["error"]:
            print(printable(f"{camera['name']}: last error: {error}"))
        for alert in camera["alerts"]:
            about = alert.get("name") or alert.get("question") or alert.get("error") or alert.get("reason") or ""
            print(printable(f"{camera['name']}: {format_time(alert['time_ns'])} {alert['type']}: {about}"))


def reload(pid: Annotated[int, typer.Argument(min=1, help="Of a daemon, a worker or up.")]) -> None:
    """Have a running process apply its file, as SIGHUP does, and fail if it refuses."""
    try:
        request_reload(pid)
    except ConfigError as error:
        raise ConfigError(f"{reload_outcome(error)}: {error}") from None


def systemd(folder: Annotated[Path, typer.Argument(help="Where to put them.")]) -> None:
    """Write the systemd units, an example configuration, alert rules and install steps to a folder."""
    package = Path(__file__).parents[1]
    shipped = package / "systemd" if (package / "systemd").is_dir() else package.parents[1] / "systemd"
    files = {folder / path.name: path.read_bytes() for path in sorted(shipped.iterdir())}
    if taken := [path for path, data in files.items() if path.exists() and path.read_bytes() != data]:
        raise ConfigError(f"{taken[0]} exists and differs; choose an empty folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            path.write_bytes(data)
            print(path)
    except OSError as error:
        raise StillskipError(f"cannot write to {folder}: {error.strerror}") from None
