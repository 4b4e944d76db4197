"""Chooses between a Triton kernel and its torch reference."""

import os
from functools import cache

import torch


def describe_failure(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:200]}"


@cache
def triton_problem(device: torch.device) -> str | None:
    """Why Triton cannot run there. Only a launch tells: it needs a C compiler and Python's headers as well."""
    try:
        from stillskip_kernels.triton_evs import neighbour_distances

        neighbour_distances(torch.ones(2, 16, device=device), 1, torch.empty(1, device=device))
    except torch.OutOfMemoryError:  # which says nothing of Triton, and must not be remembered
        raise
    except Exception as error:  # Triton lets through whatever its compilers raise
        return describe_failure(error)
    return None


def wants_triton(device: torch.device) -> bool:
    """On a GPU, or anywhere in Triton's interpreter."""
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


def use_triton(device: torch.device) -> bool:
    return wants_triton(device) and triton_problem(device) is None
