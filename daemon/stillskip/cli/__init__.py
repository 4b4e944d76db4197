"""The command line. Each command imports what it needs when it runs, so that the base install is enough to start."""

import contextlib
import os
import sys

import typer

from stillskip.cli import answers, archive, console, daemon, fleet, incidents, records, sizing, watches
from stillskip.errors import StillskipError
from stillskip.redact import scrub

_EXTRA = {"aiohttp", "aiortc", "apprise", "argon2", "av", "cryptography", "httpx2", "huggingface_hub", "lancedb"}
_EXTRA |= {"num2words", "onvif", "paho", "PIL", "platformdirs", "prometheus_client", "psutil", "pyarrow", "pydantic"}
_EXTRA |= {"pydantic_settings", "structlog", "tokenizers", "tomli_w", "tqdm", "torch", "transformers", "wsdiscovery"}

app = typer.Typer(
    help="Turns live cameras into LLM-ready video tokens, and spends nothing on what did not change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so secrets
    rich_markup_mode=None,
)
for command in (
    *(console.up, console.serve, console.sign_in),
    *(daemon.run, daemon.demo, records.tail, sizing.probe, daemon.check, daemon.status, daemon.reload),
    *(sizing.bench, sizing.tokens, records.export, answers.ask, watches.watch, watches.scores, daemon.systemd),
    *(fleet.apply, fleet.fleet, archive.archive, archive.find, incidents.incidents, incidents.test_sinks),
):
    app.command()(command)
app.command("eval")(watches.evaluate)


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
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        return (2, f"this command needs the extra stillskip[daemon]: pip install '.[daemon]' (no {error.name})")
    except Exception as error:
        if not hasattr(error, "format_message"):  # a usage error, from whichever click typer has
            raise
        return 2, error.format_message()


def main() -> None:
    from stillskip.runtime.process import tune_process

    tune_process()
    try:
        code, problem = _run()
    except Exception:
        import traceback

        code, problem = 1, traceback.format_exc()
    if problem:
        print(scrub(problem if "\n" in problem else f"stillskip: {problem}"), file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # Threads may still be inside FFmpeg or torch, and the interpreter's own teardown can crash on them.
    os._exit(code)
