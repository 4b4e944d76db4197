"""The command that fits a watch to its marks."""

import getpass
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stillskip import limits
from stillskip.cli import options
from stillskip.cli.common import configure, report
from stillskip.config import Config
from stillskip.errors import ConfigError

if TYPE_CHECKING:
    from stillskip.watch.learning.fitting import Figures
    from stillskip.watch.learning.teacher import Teacher, Tuning


def teacher_of(config: Config, target: str) -> "Teacher":
    camera, _, name = target.partition("/")
    if not name.strip():
        raise ConfigError(f"name a watch as CAMERA/WATCH, such as gate/person, not {target[:128]!r}")
    from stillskip.archive.library import Library
    from stillskip.llm.understanding import Interpreter
    from stillskip.watch.learning.teacher import Teacher

    library, interpreter = Library.open(config), Interpreter(config.settings.question_model)
    return Teacher(library.incidents, library.reader, interpreter, limits.check_name(camera), name)


def _figures(figures: "Figures") -> str:
    return ", ".join(
        f"{name} {'unknown' if share is None else f'{share:.0%}'}" for name, share in vars(figures).items()
    )


def _lines(tuning: "Tuning") -> list[str]:
    in_force = "its own" if tuning.learned is None else f"learned; its own is {tuning.given:g}"
    return [
        f"Marks: {tuning.right} right, {tuning.wrong} wrong, {tuning.missed} missed",
        f"Before: {_figures(tuning.before)}",
        f"After, on each mark when it is left out: {_figures(tuning.after)}",
        f"Threshold: {tuning.learned or tuning.given:g} ({in_force})"
        + ("" if tuning.fitted == (tuning.learned or tuning.given) else f". Tuning would make it {tuning.fitted:g}"),
    ]


def tune(
    watch: Annotated[str, typer.Argument(metavar="CAMERA/WATCH", help="The watch by its id, name or question.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would learn, and change nothing.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Put it back as it was. Its marks stay.")] = False,
    export: Annotated[Path | None, typer.Option(help="Write its marks here for eval.", metavar="FOLDER")] = None,
    archive: options.ArchivePlace = None,
    config: options.ConfigFile = None,
    redis: options.Redis = None,
    fleet: options.FleetName = None,
    as_json: options.Json = False,
) -> None:
    """Fit a watch to its camera from its marks, and show its precision and recall before and after."""
    if dry_run + undo + (export is not None) > 1:
        raise ConfigError("give only one of --dry-run, --undo and --export")
    teacher = teacher_of(configure(config, {"archive": archive, "redis": redis, "fleet": fleet}, quiet=True), watch)
    if export:
        from stillskip.watch.learning.export import LABELS, export_marks

        written, left_out = export_marks(teacher, export)
        line = f"Wrote {written} marks to {export / LABELS}" + f"; {left_out} have no picture any more" * bool(left_out)
        return report(as_json, {"file": str(export / LABELS), "written": written, "left_out": left_out}, line)
    tuning = teacher.put_back() if undo else teacher.tuning() if dry_run else teacher.tune(getpass.getuser())
    for line in [""] if as_json else _lines(tuning):
        report(as_json, asdict(tuning), line)
