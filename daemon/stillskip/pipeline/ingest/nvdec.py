"""Hardware decoding through PyAV, where the machine has it and it is the faster.

Only some ingest processes have a CUDA context, and a picture's size is not known before it arrives. So a camera's first
run is in software. If its pictures are large it ends at the first, and the supervisor starts it again with NVDEC.
A run whose NVDEC fails or falls behind ends likewise, and goes on in software.
"""

import ctypes
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import av
from av.codec.hwaccel import HWAccel

from stillskip.config import Camera
from stillskip.errors import StillskipError
from stillskip.runtime import log

# NVDEC costs much the same for any frame, and software by the pixel. At 768 x 432, software was the faster.
LEAST_PIXELS = 1280 * 720 + 1
_WINDOW_S, _BUSIEST = 10.0, 0.9  # a live camera that waits for its decoder for this share of such a time is behind
_CUDA_ERRORS = (av.error.ExternalError, av.error.MemoryError)  # damaged video gives other ones


class WantsNvdec(StillskipError):
    """A signal that ends a run, to be started again with NVDEC."""

    def __init__(self, pixels: int) -> None:
        super().__init__("it moves to the GPU's decoder")
        self.pixels = pixels


class NvdecFailed(StillskipError):
    """A signal that ends a run, to be started again in software."""


class NvdecBehind(NvdecFailed):
    """The decoder works, but has too many cameras."""


def accelerator(gpu: int) -> HWAccel:
    """In the process's one CUDA context: one per camera would cost hundreds of megabytes each.

    FFmpeg refuses to share a primary context whose flags it did not set, but takes the thread's current one. Frames
    stay on the device, and only the sampled ones are copied back.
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


def nvdec_problem(gpu: int) -> str | None:
    """PyAV's own fallback covers a codec that the GPU lacks, but raises when the driver or device is missing."""
    try:
        ctypes.CDLL("libnvcuvid.so.1")
        av.CodecContext.create("h264", "r", hwaccel=accelerator(gpu))
    except (av.FFmpegError, OSError, ValueError, RuntimeError) as error:
        return str(error)
    return None


@cache
def _warn_once(problem: str) -> None:
    log.warning("NVDEC is not available; decoding in software", cause=problem)


class Nvdec:
    """One run's use of the hardware decoder: that of `gpu`, or none yet, which it `may_ask` for."""

    _relieved_at = -math.inf  # when a camera of this process last left. One at a time may be enough for the others

    def __init__(self, camera: Camera, gpu: int | None = None, may_ask: bool = False) -> None:
        # It is slow to restart, which keyframes alone would need.
        suits = camera.nvdec and camera.decode == "all" and not camera.keyframes_only
        self._live, self._gpu, self._may_ask = camera.live, gpu, may_ask and suits
        self._window_began, self._waited_s = time.monotonic(), 0.0

    def gpu_to_open(self) -> int | None:
        """It is checked for every connection, since a context can die."""
        if self._gpu is not None and (problem := nvdec_problem(self._gpu)):
            _warn_once(problem)
            self._gpu = None
        return self._gpu

    def check_size(self, frame: av.VideoFrame) -> None:
        """For a connection's first frame."""
        if self._may_ask and frame.width * frame.height >= LEAST_PIXELS:
            raise WantsNvdec(frame.width * frame.height)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Around every call that may reach the GPU, and the wait for its turn."""
        if self._gpu is None:
            yield
            return
        began = time.monotonic()
        try:
            yield
        except _CUDA_ERRORS as error:
            raise NvdecFailed(f"the GPU's decoder failed: {error.strerror}") from None
        self._note_wait(began, time.monotonic())

    def _note_wait(self, began: float, now: float) -> None:
        self._waited_s += now - began
        if (elapsed_s := now - self._window_began) < _WINDOW_S:
            return
        behind = self._live and self._waited_s > _BUSIEST * elapsed_s
        self._window_began, self._waited_s = now, 0.0
        if behind and now - Nvdec._relieved_at >= _WINDOW_S:
            Nvdec._relieved_at = now
            raise NvdecBehind("the GPU's decoder cannot keep up")
