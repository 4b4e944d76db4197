"""Pure tensor code: EVS, change detection and attention over cached keys.

Every Triton kernel has a torch reference beside it, which is also the CPU path.
"""

from stillskip_kernels.evs import compute_retained_tokens_count, compute_retention_mask

__all__ = ["compute_retained_tokens_count", "compute_retention_mask"]
