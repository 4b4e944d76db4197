"""Moves several arrays between the host and the device in one copy, and times the device without waiting for it."""

import math
import time
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch

_ALIGNMENT = 128
_NUMPY = {torch.uint8: np.uint8, torch.int32: np.int32, torch.int64: np.int64, torch.float32: np.float32}

Section = tuple[tuple[int, ...], torch.dtype]


class TransferBuffer:
    """The same sections as `arrays` on the host and as `tensors` on the device. On a CPU they are the same memory."""

    def __init__(self, sections: Sequence[Section], device: torch.device) -> None:
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in sections]
        starts = [0, *accumulate(math.ceil(size / _ALIGNMENT) * _ALIGNMENT for size in sizes)]
        # torch pools pinned memory, and does not use it again before a copy from it is done.
        self._host = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._device = self._host if device.type == "cpu" else torch.empty(starts[-1], dtype=torch.uint8, device=device)
        host = self._host.numpy()
        self.arrays: list[np.ndarray] = []
        self.tensors: list[torch.Tensor] = []
        for (shape, dtype), start, size in zip(sections, starts, sizes, strict=False):
            self.arrays.append(host[start : start + size].view(_NUMPY[dtype]).reshape(shape))
            self.tensors.append(self._device[start : start + size].view(dtype).view(shape))

    def upload(self) -> None:
        if self._device is not self._host:
            self._device.copy_(self._host, non_blocking=True)

    def download(self) -> None:
        """`arrays` may be read once a later `DeviceEvent` is reached."""
        if self._device is not self._host:
            self._host.copy_(self._device, non_blocking=True)


class DeviceEvent:
    """A point in the device's queue of work."""

    def __init__(self, device: torch.device) -> None:
        self._time_s = time.perf_counter()
        self._event = torch.cuda.Event(enable_timing=True, blocking=True) if device.type == "cuda" else None
        if self._event is not None:
            self._event.record()

    def wait(self) -> None:
        if self._event is not None:
            self._event.synchronize()

    def seconds_since(self, earlier: "DeviceEvent") -> float:
        """Both must have been reached."""
        if self._event is None or earlier._event is None:
            return self._time_s - earlier._time_s
        return earlier._event.elapsed_time(self._event) / 1000
