"""Loads the model without blocking the event loop, or an exit that comes meanwhile."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, TypeVar

from stillskip.config import Settings
from stillskip.device.allocator import release_memory
from stillskip.errors import ModelError
from stillskip.models import Checkpoint, family_of

if TYPE_CHECKING:
    from stillskip.device.encoder import Encoder

Result = TypeVar("Result")


def in_background(call: Callable[[], Result]) -> "asyncio.Future[Result]":
    """Unlike `asyncio.to_thread`, nothing waits for this thread at exit."""
    future: Future[Result] = Future()

    def run() -> None:
        with contextlib.suppress(BaseException):  # the future was cancelled meanwhile
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


def fixed_pool(threads: int = 6) -> ThreadPoolExecutor:
    """With all its threads started. asyncio's own pool grows now and then, which looks like a leak."""
    pool, together = ThreadPoolExecutor(threads), threading.Barrier(threads)
    wait([pool.submit(together.wait) for _ in range(threads)])
    return pool


def load_encoder(settings: Settings) -> tuple["Encoder", int]:
    """The warmed-up encoder, and the number of threads to run it on."""
    checkpoint = Checkpoint(settings.model, settings.revision)
    family_of(checkpoint)  # an unsupported model is refused before the seconds that torch takes to load
    import torch

    from stillskip.device.encoder import Encoder
    from stillskip.models.precision import choose_device, default_threads

    threads = settings.threads or default_threads(choose_device(settings.device))
    torch.set_num_threads(threads)
    try:
        with torch.inference_mode():
            encoder = Encoder(checkpoint, settings.device, settings.dtype, settings.cache_bytes)
    except torch.OutOfMemoryError:
        raise ModelError(f"the tower of {checkpoint.name} does not fit in the device's free memory") from None
    release_memory()
    return encoder, threads
