"""Chooses between a Triton kernel and its torch reference."""

import os
from functools import cache

import torch


@cache
def triton_problem(device: torch.device) -> str | None:
    """Why Triton cannot run there. Only a launch tells: it needs a C compiler and Python's headers as well."""
    try:
        from stillskip_kernels.triton_evs import pair_distances

        places = torch.zeros(1, dtype=torch.int64, device=device)
        pair_distances(torch.ones(1, 16, device=device), places, places, torch.empty(1, device=device))
    except Exception as error:  # Triton lets through whatever its compilers raise
        return f"{type(error).__name__}: {str(error).strip()[:200]}"
    return None


def wants_triton(device: torch.device) -> bool:
    """On a GPU, or anywhere in Triton's interpreter."""
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


def use_triton(device: torch.device) -> bool:
    return wants_triton(device) and triton_problem(device) is None
