"""Compiles the C files beside this one on first use, as Triton does for a GPU, so that the wheel stays pure Python."""

import contextlib
import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path

_HERE = Path(__file__).parent
_FLAGS = "-O2 -std=gnu11 -fopenmp -fno-strict-aliasing -fno-math-errno -shared -fPIC"


@dataclass(frozen=True)
class Target:
    """An instruction set, with the sizes of tile that the C files use for it."""

    name: str
    features: tuple[str, ...]  # as /proc/cpuinfo spells them
    rows: int
    panel: int  # outputs of a linear layer
    queries: int


AVX2 = Target("avx2", ("avx2", "fma", "f16c"), 4, 16, 16)
AVX512 = Target("avx512", (*AVX2.features, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512_vnni"), 8, 48, 32)


class BuildError(Exception):
    pass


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


@cache
def library(target: Target) -> ctypes.CDLL:
    sources = sorted(_HERE.glob("*.[ch]"))
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    compiler += [*_FLAGS.split(), f"-DTARGET_{target.name.upper()}"]
    compiler += [f"-m{feature.replace('_', '')}" for feature in target.features]
    key = hashlib.sha256(repr([compiler, [path.read_bytes() for path in sources]]).encode())
    name = f"{target.name}-{key.hexdigest()[:16]}.so"
    command = [*compiler, *(str(path) for path in sources if path.suffix == ".c")]
    # The cache may be read-only, or mounted noexec, or there may be no home.
    with contextlib.suppress(OSError, RuntimeError):
        return _load(command, user_cache_path("stillskip") / name)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return _load(command, Path(folder, name))
    except OSError as error:
        raise BuildError(f"cannot load the compiled kernels: {error}") from None


def call(target: Target, name: str, *arguments: torch.Tensor | int) -> None:
    """Passes contiguous tensors by address, and then torch's thread count. The GIL is released meanwhile."""
    values = [value.data_ptr() if isinstance(value, torch.Tensor) else value for value in arguments]
    getattr(library(target), name)(*map(ctypes.c_int64, [*values, torch.get_num_threads()]))
