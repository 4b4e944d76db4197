"""Pure tensor code: EVS, and attention over cached keys.

Every Triton or C kernel has a torch counterpart beside it, which runs where the kernel cannot.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stillskip_kernels.evs import compute_retained_tokens_count, compute_retention_mask

__all__ = ["compute_retained_tokens_count", "compute_retention_mask"]


def __getattr__(name: str) -> Any:
    """torch is loaded only now, since ingest processes use `build` without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("stillskip_kernels.evs"), name)
