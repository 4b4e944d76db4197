"""Chooses between a Triton kernel and its torch reference."""

from functools import cache
from importlib.util import find_spec

import torch


@cache
def _triton_installed() -> bool:
    return find_spec("triton") is not None


def use_triton(device: torch.device) -> bool:
    return device.type == "cuda" and _triton_installed()
