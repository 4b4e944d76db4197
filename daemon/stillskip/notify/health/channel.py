"""The sender of one sink's health notices."""

import threading
from collections.abc import Callable, Mapping, Set

from stillskip.notify.attempts import Attempts, attempt
from stillskip.notify.health.notices import Key, Notice, SinkHealth
from stillskip.notify.sinks import Notification, Sink
from stillskip.notify.troubles import Loss, Trouble
from stillskip.runtime import Scheduler, log

_senders = Scheduler("notices", threads=4)


class Channel:
    """A `Task` that sends one notice at a time. Nothing queues: the next is made from how things stand by then."""

    def __init__(self, sink: Sink, health: SinkHealth, on_sent: Callable[[], None]) -> None:
        self.sink, self.lane, self._health, self._on_sent = sink, sink.address, health, on_sent
        self._notice: Notice | None = None
        self._attempts, self._lock = Attempts(), threading.Lock()
        self.stopped = False

    @property
    def sending(self) -> bool:
        return self._notice is not None and not self._attempts.problem

    def dump(self) -> str:
        with self._lock:
            return self._health.dump()

    def lose(self, camera: str, loss: Loss, now_ns: int) -> None:
        with self._lock:
            self._health.lose(camera, loss, now_ns)

    def offer(self, wanted: Mapping[Key, Trouble], present: Set[Key], now_ns: int, offline_after_s: float) -> None:
        with self._lock:
            if self._notice is None and (notice := self._health.next_notice(wanted, present, now_ns, offline_after_s)):
                self._notice = notice
                _senders.wake(self)

    def turn(self) -> float | None:
        if (notice := self._notice) is None or self.stopped:
            return None
        about = {"sink": self.sink.shown, "notice": notice.alert["type"], "cause": notice.alert["cause"]}
        if (failure := attempt(self.sink, Notification(notice.alert))) is None:
            self._attempts.succeeded()
            log.info("a health notice is delivered", **about, cameras=len(notice.alert["cameras"]))
        else:
            log.warning("a health notice was not delivered", **about, error=failure.problem)
            if self._attempts.failed(failure):
                return self._attempts.wait_s
        with self._lock:
            self._health.sent(notice)
        self._on_sent()
        self._notice = None
        return None
