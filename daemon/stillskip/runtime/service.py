"""A worker's threads."""

import queue
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from stillskip.watch.llm_client import Stopped


class Threads:
    """The first error of any is raised on the main thread."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._running: list[threading.Thread] = []
        self._failures: queue.SimpleQueue[BaseException] = queue.SimpleQueue()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stopping.set())

    def fail(self, error: BaseException) -> None:
        """Stops them all. Any thread may call it."""
        self._failures.put(error)
        self.stopping.set()

    def start(self, run: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                with suppress(Stopped):
                    run()
            except BaseException as error:
                self.fail(error)

        self._running = [
            *filter(threading.Thread.is_alive, self._running),
            threading.Thread(target=guarded, daemon=True),
        ]
        self._running[-1].start()

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._running)

    def raise_failure(self) -> None:
        if not self._failures.empty():
            raise self._failures.get()


def wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)
