"""The tower's products in C. They round, multiply and rescale in one pass, where libraries take several."""

from stillskip_kernels.x86.attention import PackedAttention, cache_format, can_attend
from stillskip_kernels.x86.build import AVX2, AVX512, Target, library
from stillskip_kernels.x86.linear import CompiledKernel

__all__ = ["AVX2", "AVX512", "CompiledKernel", "PackedAttention", "Target", "cache_format", "can_attend", "library"]
