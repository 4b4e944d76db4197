"""Instruments: time, and the machine's matrix-product rate."""

import time
from collections.abc import Callable
from functools import partial

import torch
from stillskip_kernels.int8 import OneDnnKernel, calibrate

from stillskip.models.layers import Precision


def timed(work: Callable[[], object], device: torch.device) -> float:
    """Seconds until the device has done it."""
    wait = partial(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def product_rate(precision: Precision, size: int) -> float:
    """The best of several square products, in operations per second."""
    a, b = (precision.place(torch.randn(size, size)) for _ in range(2))
    products: list[Callable[[], torch.Tensor]] = [partial(torch.mm, a, b.T)]
    if precision.int8:
        # oneDNN's bare product is the faster with VNNI, and our own kernel without.
        onednn, ours = OneDnnKernel(), precision.int8
        bare = onednn.layer(calibrate(onednn, b, None, a)).product
        levels = torch.randint(0, 255, a.shape, dtype=torch.uint8)
        products = [partial(bare, levels), partial(ours.layer(calibrate(ours, b, None, a)), a)]
    return 2 * size**3 / min(timed(product, precision.device) for product in products * 6)
