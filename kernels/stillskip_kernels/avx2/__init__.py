"""The tower's products in C, for x86 CPUs without VNNI or bfloat16, which no library serves at their full rate."""

from stillskip_kernels.avx2.attention import cached_attention
from stillskip_kernels.avx2.build import BuildError, library
from stillskip_kernels.avx2.linear import Product

__all__ = ["BuildError", "Product", "cached_attention", "library"]
