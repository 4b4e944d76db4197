"""Builds the C files beside this one for an instruction set, and calls them."""

import ctypes
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from stillskip_kernels.build import compiled_library

_FLAGS = ["-O2", "-std=gnu11", "-fopenmp", "-fno-strict-aliasing", "-fno-math-errno", "-lm"]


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


@cache
def library(target: Target) -> ctypes.CDLL:
    features = [f"-m{feature.replace('_', '')}" for feature in target.features]
    return compiled_library(target.name, Path(__file__).parent, [*_FLAGS, f"-DTARGET_{target.name.upper()}", *features])


def call(target: Target, name: str, *arguments: torch.Tensor | int) -> None:
    """Passes contiguous tensors by address, and then torch's thread count. The GIL is released meanwhile."""
    values = [value.data_ptr() if isinstance(value, torch.Tensor) else value for value in arguments]
    getattr(library(target), name)(*map(ctypes.c_int64, [*values, torch.get_num_threads()]))
