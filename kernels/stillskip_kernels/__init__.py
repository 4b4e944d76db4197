"""Pure tensor code: EVS, and attention over cached keys.

Every Triton or C kernel has a torch counterpart beside it, which runs where the kernel cannot.
"""

from stillskip_kernels.evs import compute_retained_tokens_count, compute_retention_mask

__all__ = ["compute_retained_tokens_count", "compute_retention_mask"]
