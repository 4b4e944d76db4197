"""Commands that read records. They work on the base install."""

import itertools
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from stillskip.cli import options
from stillskip.cli.common import printable, redis_url, report
from stillskip.errors import StillskipError
from stillskip.records import Problem, Reader
from stillskip.records.stores.export import write_export
from stillskip.units import format_size, format_time, parse_range


def _complain(problem: Problem) -> None:
    print(printable(str(problem)), file=sys.stderr, flush=True)


def tail(
    cameras: Annotated[list[str] | None, typer.Argument(metavar="[CAMERA]...", help="Default: all.")] = None,
    redis: options.Redis = None,
    config: options.ConfigFile = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with what is stored.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Exit after this many records.")] = None,
    as_json: options.Json = False,
) -> None:
    """Print records as they come. Holes, trimmed entries and damaged records go to stderr."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Reader(redis_url(redis, config), _complain) as reader:
        known = reader.cameras()
        for name in set(cameras or ()) - set(known):
            print(printable(f"{name} has not published yet; waiting for it"), file=sys.stderr)
        try:
            for record in itertools.islice(reader.follow(cameras or None, "0" if from_start else "$"), count):
                meta = {key: value for key, value in record.meta.items() if key != "index"}
                what = f"still, same as {record.same_as}" if record.still else f"{record.tokens}/{record.total} tokens"
                if repairs := len(record.repairs.index) if record.repairs else 0:
                    what += f", {repairs} repairs"
                line = f"{format_time(record.time_ns[0])}  {record.camera}  seq {record.seq}  {what}"
                line += f"  {format_size(record.nbytes)}  {record.hash[:16]}"
                about = {"id": record.id, "hash": record.hash, "tokens": record.tokens, "repairs": repairs}
                report(as_json, about | meta, line)
        except KeyboardInterrupt:
            return


def export(
    camera: str,
    folder: Annotated[Path | None, typer.Argument(help="A new or empty folder. Default: CAMERA-export.")] = None,
    last: options.Last = None,
    since: options.Since = None,
    until: options.Until = None,
    redis: options.Redis = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Write a camera's time range to safetensors files with a JSON Lines index."""
    since_ns, until_ns = parse_range(last, since, until)
    folder, problems = folder or Path(f"{camera}-export"), []

    def note(problem: Problem) -> None:
        problems.append(str(problem))
        _complain(problem)

    with Reader(redis_url(redis, config), note) as reader:
        records = reader.range(camera, since_ns, until_ns)
        if (first := next(records, None)) is None:
            known = ", ".join(reader.cameras()) or "none"
            raise StillskipError(f"camera {camera} has no records in that range (cameras: {known})")
        # A still record at the start needs the rows that it repeats, though they lie before the range.
        base = reader.get(camera, first.same_as) if first.same_as else None
        count = write_export(itertools.chain([base] if base else [], [first], records), folder, reader.events(camera))
    report(
        as_json, {"folder": str(folder), "records": count, "problems": problems}, f"{count} records written to {folder}"
    )
