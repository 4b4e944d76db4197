"""How threads start, and the one policy for a thread that dies.

Each thread does a job that no other will. So one that dies ends its process, for a supervisor to start again.
"""

import logging
import threading
import time
from collections.abc import Callable

from stillskip.errors import StillskipError

log = logging.getLogger("stillskip")
_EXPENDABLE = ("wsdiscovery.",)  # its threads serve one search, and any device on the network can make them fail


def start_thread(name: str, run: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=run, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def end_on_dead_thread(end_process: Callable[[StillskipError], object]) -> None:
    """From now on, an error that ends any thread of this process goes to `end_process`."""

    def hook(death: threading.ExceptHookArgs) -> None:
        if isinstance(error := death.exc_value, StillskipError):
            end_process(error)
            return
        log.error("a thread failed", exc_info=error)
        if type(death.thread).__module__.startswith(_EXPENDABLE):
            return
        end_process(
            StillskipError(f"the thread {death.thread and death.thread.name} failed: {death.exc_type.__name__}")
        )

    threading.excepthook = hook


def wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)
