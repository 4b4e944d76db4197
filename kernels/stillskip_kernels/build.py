"""Compiles C on first use, as Triton does for a GPU, so that the wheel stays pure Python. It needs no torch."""

import contextlib
import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path


class BuildError(Exception):
    """The C compiler is missing or fails, or what it made cannot be loaded."""


def _compile(command: list[str], path: Path) -> None:
    # It needs to find things, and none of its caller's secrets.
    variables = {name: value for name, value in os.environ.items() if name.endswith(("PATH", "DIR", "HOME", "PREFIX"))}
    try:
        done = subprocess.run(
            [*command, "-o", path], env=variables, capture_output=True, text=True, errors="replace", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"cannot run the C compiler {command[0]}: {error}") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        raise BuildError(f"{command[0]} failed: {next((line for line in lines if 'error' in line), lines[-1])}")


def _load(command: list[str], path: Path) -> ctypes.CDLL:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    # Other processes, and a start after a power cut, must find the file whole or not at all.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        _compile(command, built := Path(folder, path.name))
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(path)
    return ctypes.CDLL(str(path))


def compiled_library(name: str, folder: Path, flags: Sequence[str]) -> ctypes.CDLL:
    """Of the C files in `folder`. It is kept in the user's cache, under a hash of them and of the command."""
    sources = sorted(folder.glob("*.[ch]"))
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    key = hashlib.sha256(repr([compiler, flags, [path.read_bytes() for path in sources]]).encode())
    file = f"{name}-{key.hexdigest()[:16]}.so"
    command = [*compiler, "-shared", "-fPIC", *(str(path) for path in sources if path.suffix == ".c"), *flags]
    # The cache may be read-only, or mounted noexec, or there may be no home.
    with contextlib.suppress(OSError, RuntimeError):
        return _load(command, user_cache_path("stillskip") / file)
    try:
        with tempfile.TemporaryDirectory() as temporary:
            return _load(command, Path(temporary, file))
    except OSError as error:
        raise BuildError(f"cannot load the compiled kernels: {error}") from None
