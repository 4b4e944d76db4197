"""Finds the cameras that have news, with one round trip to each node of Redis however many there are."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from stillskip.coord import key
from stillskip.errors import RedisUnavailable
from stillskip.records import RedisStore

_EVERY_S = 0.04
_CPU_SHARE = 0.1  # with many cameras it looks less often


class Poller:
    """A loop that compares each camera's cursor and its count of early frames with those that it saw last."""

    def __init__(self, store: RedisStore, on_news: Callable[[str], None]) -> None:
        self._store, self._on_news = store, on_news
        self.cameras: Sequence[str] = ()
        self._marks: dict[str, object] = {}

    def poll(self) -> None:
        marks = self._store.ask_each(self.cameras, lambda name: ("HMGET", key(name, "state"), "cursor", "early_frames"))
        earlier, self._marks = self._marks, marks
        for camera, mark in marks.items():
            if mark != earlier.get(camera):
                self._on_news(camera)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            started = time.thread_time()
            with suppress(RedisUnavailable):  # the jobs say so
                self.poll()
            stopping.wait(max(_EVERY_S, (time.thread_time() - started) / _CPU_SHARE))
