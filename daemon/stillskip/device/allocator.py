"""Process-wide settings that must be made before torch loads. Only the command line makes them."""

import contextlib
import ctypes
import os

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    # By default OpenMP's idle threads spin for milliseconds. When a decoder takes one of their cores,
    # every operation then waits for it, and the tower runs up to ten times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # oneDNN keeps compiled code for every batch size that it has seen.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "512")
    with contextlib.suppress(OSError, AttributeError):  # not glibc
        mallopt = ctypes.CDLL(None).mallopt
        # The tower's temporaries are then reused, not mapped and zeroed again for every layer.
        mallopt(_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        # By default every camera thread gets an arena, and each keeps its own high-water mark.
        mallopt(_ARENA_MAX, max(1, (os.cpu_count() or 1) // 2))


def release_memory() -> None:
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
