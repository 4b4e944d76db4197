"""The one runner of long-lived processes: the daemon, a worker, the archiver, the console and `up`."""

import asyncio
import itertools
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self

from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.redact import scrub
from stillskip.runtime.logs import log
from stillskip.runtime.process import allow_many_files
from stillskip.runtime.retry import Backoff, Errors, Retry
from stillskip.runtime.systemd import is_part_of_up, notify, report_reload
from stillskip.runtime.threads import end_on_dead_thread, start_thread

_POLL_S = 0.1  # signals and threads only set flags, which the event loop looks at this often
_MAX_RETRY_S = 5.0
Check = Callable[[], str | None]
"""Says what is wrong, if anything."""


class Service:
    """A process's tasks and threads, and the signals that stop or reload it.

    Inside `with`, SIGTERM and SIGINT stop it, and so does the first task or thread that fails. That error is raised at
    the end of the block, so that the role can shut down in order first.
    """

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.failure: BaseException | None = None
        self._reload_asked = False
        self._tasks: list[asyncio.Task[None]] = []
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        numbers = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
        self._earlier_handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        end_on_dead_thread(self.fail)
        allow_many_files()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        if self.failure and error_type is None:
            raise self.failure

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP:
            self._reload_asked = True
        elif not self.stopping.is_set():
            self.stopping.set()

    def fail(self, error: BaseException) -> None:
        """Any thread may call it."""
        self.failure = self.failure or error
        self.stopping.set()

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        # Not `asyncio.run`, which would wait at its end for threads that a frozen Redis holds.
        asyncio.new_event_loop().run_until_complete(main)

    def ready(self, event: str, **about: object) -> None:
        """Tells the log, and systemd."""
        log.info(event, **{key: value for key, value in about.items() if value is not None})
        notify(ready=1)

    async def stopped(self, unready: Check = lambda: None, unhealthy: Check = lambda: None) -> None:
        """Returns when it is time to shut down. Until then, `up` gets a sign of life each second, with any problem."""
        for tick in itertools.count():
            if self.stopping.is_set():
                break
            if tick % round(1 / _POLL_S) == 0 and is_part_of_up() and not unhealthy():
                notify(x_alive=scrub(unready() or ""))
            await asyncio.sleep(_POLL_S)
        notify(stopping=1)

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def cancel_tasks(self, spared: asyncio.Task[None] | None = None) -> None:
        for task in self._tasks:
            if task is not spared:
                task.cancel()

    def on_reload(self, apply: Callable[[], Awaitable[None]]) -> None:
        """Calls `apply` after each SIGHUP, even an earlier one, and tells `stillskip reload` how that went."""

        async def serve() -> None:
            while not self.stopping.is_set():
                await asyncio.sleep(_POLL_S)
                if self._reload_asked:
                    self._reload_asked = False
                    try:
                        await apply()
                        report_reload(None)
                    except StillskipError as error:
                        report_reload(error)

        self.start_task(serve())

    def start_thread(self, name: str, run: Callable[..., object], *arguments: object) -> None:
        """It counts towards `busy`."""
        self._threads = [*filter(threading.Thread.is_alive, self._threads), start_thread(name, run, *arguments)]

    @property
    def busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def repeat(
        self, name: str, work: Callable[[], object], every_s: float, retryable: Errors = RedisUnavailable
    ) -> Retry:
        """Calls `work` on a thread of its own, now and until the service stops. The result has its last error."""
        retry = Retry(Backoff(min(every_s, _MAX_RETRY_S), min(4 * every_s, _MAX_RETRY_S)), self.stopping)

        def loop() -> None:
            while not self.stopping.is_set():
                with retry.attempt(retryable):
                    work()
                if retry.error is None:
                    self.stopping.wait(every_s)

        start_thread(name, loop)
        return retry
