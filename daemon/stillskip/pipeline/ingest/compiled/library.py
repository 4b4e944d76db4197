"""Builds and loads the C files beside this one."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np
from stillskip_kernels.build import BuildError, compiled_library

from stillskip.pipeline.ingest.motion import background, background_model, canopy, detector, stabilization, thumbnails
from stillskip.runtime import log
from stillskip.runtime.machine import cpu_info

# Without fused multiply-adds, every processor computes the same values and so chooses the same cells.
_FLAGS = ["-O3", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-lm"]


def _constants() -> list[str]:
    """The reference's, as macros without a leading underscore."""
    values = {
        name.lstrip("_"): value
        for module in (background, canopy, detector, stabilization, thumbnails, background_model)
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | float)
    }
    for name, array in (("PLANES", thumbnails.PLANES), ("STEADY_BEYOND", background_model.STEADY_BEYOND)):
        values[name] = "{" + ",".join(map(str, array.ravel().tolist())) + "}"  # type: ignore[assignment]
    return [f"-D{name}={value}" for name, value in values.items()]


def build(avx2: bool) -> ctypes.CDLL:
    flags = [*_FLAGS, *_constants(), *(["-mavx2"] if avx2 else [])]
    built = compiled_library("ingest", Path(__file__).parent, flags)
    built.prepare_tables()
    built.new_motion.restype = ctypes.c_void_p
    return built


@cache
def library() -> ctypes.CDLL | None:
    """None if it cannot be built. numpy and FFmpeg then do the same work."""
    try:
        return build(avx2="avx2" in cpu_info("flags").split())
    except BuildError as error:
        log.warning("with a C compiler, detecting change would be faster", error=str(error))
        return None


def address(array: np.ndarray) -> ctypes.c_void_p:
    """Of a contiguous array, which the caller keeps alive."""
    return ctypes.c_void_p(array.ctypes.data)
