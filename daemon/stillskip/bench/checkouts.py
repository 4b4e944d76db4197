"""`stillskip bench --against`: this code and another checkout's, on the same inputs, in turn.

Each side is its own `stillskip bench` in a new process, so the other may be of any version that has that command.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stillskip.config import as_variables
from stillskip.errors import ConfigError, StillskipError


def _throughput(environment: dict[str, str], arguments: Sequence[str]) -> dict[str, dict[str, Any]]:
    """By input: stillskip's own figures."""
    command = [sys.executable, "-P", "-m", "stillskip", "bench", "--json", "--no-baseline", *arguments]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise StillskipError(f"the benchmark failed in {environment.get('PYTHONPATH', 'this checkout')}")
    found = (figures for figures in map(json.loads, done.stdout.splitlines()) if figures["type"] == "throughput")
    return {figures["input"]: figures["stillskip"] for figures in found}


def compare(checkout: Path, arguments: Sequence[str], flags: dict[str, Any], rounds: int) -> Iterator[dict[str, Any]]:
    """Each side's best round counts, since a busy machine only ever slows one down."""
    if not (checkout / "daemon/stillskip").is_dir():
        raise ConfigError(f"--against must be a checkout of stillskip, and {checkout} has no daemon/stillskip")
    ours = as_variables(flags)
    theirs = ours | {"PYTHONPATH": os.pathsep.join(str(checkout.resolve() / part) for part in ("daemon", "kernels"))}
    runs = [[_throughput(side, arguments) for side in (ours, theirs)] for _ in range(rounds)]
    for name in runs[0][0]:
        this, other = (max((run[side][name] for run in runs), key=lambda each: each["frames_per_s"]) for side in (0, 1))
        ratio = round(this["frames_per_s"] / other["frames_per_s"], 2)
        yield {"type": "against", "input": name, "ratio": ratio, "this": this, "other": other}
