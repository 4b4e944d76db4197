"""Instruments: time, peak memory, and the machine's matrix-product rate."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import psutil
import torch
from stillskip_kernels.int8 import OneDnnProduct, calibrate

from stillskip.models.layers import Precision
from stillskip.records.record import Record


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@dataclass
class Result:
    seconds: float
    frames: int
    stages: dict[str, float]  # seconds in all
    peak_bytes: int
    recomputed: int = 0  # cells
    cells: int = 0
    records: list[Record] = field(default_factory=list)  # of the first camera

    @property
    def rate(self) -> float:
        return self.frames / self.seconds


class Meter:
    """Wall time, and the peak of the process's resident memory, or on a GPU of allocated device memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._done = device, threading.Event()
        self.seconds, self.peak_bytes = 0.0, 0

    def _sample(self) -> None:
        process = psutil.Process()
        while not self._done.wait(0.05 if self.peak_bytes else 0):
            self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)

    def __enter__(self) -> Self:
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)
        else:
            threading.Thread(target=self._sample, daemon=True).start()
        synchronise(self._device)
        self._started = time.perf_counter()
        return self

    def __exit__(self, *failure: object) -> None:
        synchronise(self._device)
        self.seconds = time.perf_counter() - self._started
        self._done.set()
        if self._device.type == "cuda":
            self.peak_bytes = torch.cuda.max_memory_allocated(self._device)


def product_rate(precision: Precision, size: int) -> float:
    """The best of several square products, in operations per second."""
    a, b = (precision.place(torch.randn(size, size)) for _ in range(2))
    products: list[Callable[[], torch.Tensor]] = [partial(torch.mm, a, b.T)]
    if precision.int8:
        # oneDNN's bare product is the faster with VNNI, and our own kernel without.
        bare = OneDnnProduct(b, torch.zeros(size), torch.ones(size), torch.zeros(size)).product
        levels = torch.randint(0, 255, a.shape, dtype=torch.uint8)
        products = [partial(bare, levels), partial(calibrate(precision.int8, b, None, a), a)]
    best = float("inf")
    for product in products * 6:
        with Meter(precision.device) as meter:
            product()
        best = min(best, meter.seconds)
    return 2 * size**3 / best
