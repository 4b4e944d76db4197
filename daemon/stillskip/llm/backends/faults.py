"""Tells a GPU that is short of memory from one that has failed. After most CUDA errors, no later call can succeed."""

import re
from collections.abc import Callable
from typing import TypeVar

import torch

from stillskip.errors import DeviceFailed, StillskipError

Value = TypeVar("Value")
# torch gives these no class of their own, when they come from the driver or from a library.
_OUT_OF_MEMORY = re.compile(r"CUDA error: out of memory|_STATUS_ALLOC_FAILED")
_OF_THE_DEVICE = re.compile(r"CUDA (driver )?error|cuDNN error|CU(BLAS|DNN)_STATUS_|Triton Error \[CUDA\]")


def on_device(call: Callable[[], Value], out_of_memory: StillskipError) -> Value:
    """Raises `out_of_memory`, or `DeviceFailed`, in place of torch's errors for those."""
    try:
        return call()
    except RuntimeError as error:
        text = str(error).strip()
        if not (isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(text)):
            if _OF_THE_DEVICE.search(text):
                raise DeviceFailed(f"the GPU has failed: {text.splitlines()[0][:200]}") from None
            raise
    # Outside the handler, whose traceback holds all that the call had allocated.
    torch.cuda.empty_cache()
    raise out_of_memory
