"""The sender of each sink's health notices."""

import threading
import time
from collections.abc import Callable, Mapping, Set

from stillskip.notify.attempts import Attempts, attempt
from stillskip.notify.health.audiences import Subjects
from stillskip.notify.health.notices import Key, Notice, SinkHealth
from stillskip.notify.sinks import Notification, Sink
from stillskip.notify.troubles import Loss, Trouble
from stillskip.runtime import Scheduler, log

_senders = Scheduler("notices", threads=4)


class Channel:
    """A `Task` that sends one notice at a time. Nothing queues: the next is made from how things stand by then."""

    def __init__(self, sink: Sink, health: SinkHealth, cameras: Set[str], save: Callable[[], None]) -> None:
        self.sink, self.lane, self._health, self._save = sink, sink.address, health, save
        self.cameras = cameras  # that it hears of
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

    def take_over(self, other: SinkHealth, cameras: Set[str], now_ns: int) -> None:
        with self._lock:
            self._health.take_over(other, cameras, now_ns)

    def offer(self, wanted: Mapping[Key, Trouble], present: Set[Key], now_ns: int, offline_after_s: float) -> None:
        with self._lock:
            if self._notice is None and (notice := self._health.next_notice(wanted, present, now_ns, offline_after_s)):
                self._notice = notice
                _senders.wake(self)

    def turn(self) -> float | None:
        if (notice := self._notice) is None or self.stopped:
            return None
        if notice.began and not self._attempts.problem:
            self._save()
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
        self._save()
        self._notice = None
        return None


def channels_for(
    subjects: Subjects, earlier: Mapping[str, Channel], saved: Mapping[str, str], save: Callable[[], None]
) -> dict[str, Channel]:
    """One for each audience: the earlier one, or else one that goes on from what was saved. All are by address.

    An address that an edit puts in another's place takes over what that had yet to hear.
    """
    channels: dict[str, Channel] = {}
    gained: dict[str, frozenset[str]] = {}
    for name, audience in subjects.audiences.items():
        cameras = subjects.cameras_of(audience)
        channel = channels[name] = earlier.get(name) or Channel(
            audience.sink, SinkHealth.parse(saved.get(name, "{}")), cameras if name in saved else set(), save
        )
        if new_cameras := cameras - channel.cameras:
            gained[name] = new_cameras
        channel.sink, channel.cameras = audience.sink, cameras
    for name in earlier.keys() - channels.keys():
        earlier[name].stopped = True
    for name in earlier.keys() | saved.keys() if gained else ():
        health = SinkHealth.parse(earlier[name].dump() if name in earlier else saved[name])
        left = health.cameras.difference(channels[name].cameras if name in channels else ())
        for heir, new_cameras in gained.items() if left else ():
            channels[heir].take_over(health, left & new_cameras, time.time_ns())
    return channels
