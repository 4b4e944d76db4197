"""The tower's products in C. They round, multiply and rescale in one pass, where libraries take several."""

from stillskip_kernels.x86.attention import PackedAttention
from stillskip_kernels.x86.build import AVX2, AVX512, Target, library
from stillskip_kernels.x86.linear import Product

__all__ = ["AVX2", "AVX512", "PackedAttention", "Product", "Target", "library"]
