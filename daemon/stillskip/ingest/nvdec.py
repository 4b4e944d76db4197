"""Hardware decoding through PyAV, where the machine has it and it is the faster."""

import ctypes
import threading
from functools import cache

import av
import structlog
from av.codec.hwaccel import HWAccel

from stillskip.config import Camera

log = structlog.get_logger()

# NVDEC costs much the same for any frame, and software by the pixel. At 768 x 432, software was the faster.
LEAST_PIXELS = 1280 * 720 + 1
_nvdec_lock = threading.Lock()


def _accelerator(gpu: int | None) -> HWAccel:
    """In the process's one CUDA context: one per camera would cost hundreds of megabytes each.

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


def gpu_for(camera: Camera, gpu: int | None, size: tuple[int, int]) -> int | None:
    """`gpu` if NVDEC should decode frames of this size. It is slow to restart, which keyframes alone would need."""
    every_frame = camera.decode == "all" and not camera.keyframes_only
    if gpu is None or not (camera.nvdec and every_frame) or size[0] * size[1] < LEAST_PIXELS:
        return None
    with _nvdec_lock:
        return gpu if _nvdec_works(gpu) else None


def nvdec(gpu: int | None) -> HWAccel | None:
    """Frames stay on the device, and only the sampled ones are copied back."""
    return None if gpu is None else _accelerator(gpu)
