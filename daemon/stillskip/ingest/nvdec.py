"""Hardware decoding through PyAV, where the machine has it."""

import ctypes
import threading
from functools import cache

import av
import structlog
from av.codec.hwaccel import HWAccel

log = structlog.get_logger()

_nvdec_lock = threading.Lock()


def _accelerator(gpu: int | None) -> HWAccel:
    """In torch's CUDA context: one per camera would cost hundreds of megabytes each.

    FFmpeg refuses to share a primary context whose flags it did not set, but takes the thread's current one.
    """
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)
        or driver.cuCtxSetCurrent(context)
    ):
        raise OSError(f"CUDA device {gpu} cannot be used")
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", str(gpu), allow_software_fallback=True, options=options, is_hw_owned=True)


@cache
def _nvdec_works(gpu: int) -> bool:
    """PyAV's own fallback covers a codec that the GPU lacks, but raises when the driver or device is missing."""
    try:
        ctypes.CDLL("libnvcuvid.so.1")
        av.CodecContext.create("h264", "r", hwaccel=_accelerator(gpu))
    except (av.FFmpegError, OSError, ValueError, RuntimeError) as error:
        log.warning("NVDEC is not available; decoding in software", cause=str(error))
        return False
    return True


def nvdec(gpu: int | None) -> HWAccel | None:
    """Frames stay on the device, and only the sampled ones are copied back."""
    with _nvdec_lock:
        usable = gpu is not None and _nvdec_works(gpu)
    return _accelerator(gpu) if usable else None
