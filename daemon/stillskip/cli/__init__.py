"""The command line. Each command imports what it needs when it runs, so that the base install is enough to start."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from stillskip import __version__
from stillskip.cli import answers, archive, console, daemon, fleet, incidents, learning, records, sizing, watches
from stillskip.errors import StillskipError
from stillskip.redact import scrub
from stillskip.runtime.process import tune_process
from stillskip.runtime.systemd import notify

app = typer.Typer(
    help="Turns live cameras into LLM-ready video tokens, and spends nothing on what did not change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so secrets
    rich_markup_mode=None,
)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "daemon": [console.up, console.serve, daemon.demo, archive.archive, archive.find, sizing.bench, watches.evaluate],
    "ingest": [daemon.run, daemon.check, daemon.status, sizing.probe],
    "worker": [watches.watch, answers.ask, learning.tune, incidents.test_sinks],
    "": [
        *(records.tail, records.export, watches.scores, incidents.incidents, fleet.fleet, fleet.apply, fleet.import_),
        *(sizing.tokens, console.sign_in, daemon.reload, daemon.systemd),
    ],
}
"""By the extra that each needs."""


def _name(command: Callable[..., None]) -> str:
    return "eval" if command is watches.evaluate else command.__name__.rstrip("_").replace("_", "-")


for commands in _COMMANDS.values():
    for command in commands:
        app.command(_name(command))(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stillskip {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _extra_for(name: str) -> str:
    """A command that needs none may still have options that do."""
    return next((extra for extra, commands in _COMMANDS.items() if name in map(_name, commands)), "") or "daemon"


def _run() -> tuple[int, str]:
    try:
        return app(standalone_mode=False) or 0, ""
    except StillskipError as error:
        return error.exit_code, str(error)
    except (KeyboardInterrupt, typer.Abort):
        return 130, ""
    except BrokenPipeError:
        return 0, ""
    except ModuleNotFoundError as error:
        extra = _extra_for(sys.argv[1])
        return 2, f"this command needs the extra stillskip[{extra}]: pip install '.[{extra}]' (no {error.name})"
    except Exception as error:
        if not hasattr(error, "format_message"):  # a usage error, from whichever click typer has
            raise
        return 2, error.format_message()


def main() -> None:
    tune_process()
    try:
        code, problem = _run()
    except Exception:
        import traceback

        code, problem = 1, traceback.format_exc()
    if problem:
        print(scrub(problem if "\n" in problem else f"stillskip: {problem}"), file=sys.stderr)
        notify(status=scrub(problem.strip().rpartition("\n")[2]), x_failed=1)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # Threads may still be inside FFmpeg or torch, and the interpreter's own teardown can crash on them.
    os._exit(code)
