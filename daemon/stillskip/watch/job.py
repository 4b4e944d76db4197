"""What a worker's threads share, and the loop that each runs for one camera."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import quote

from stillskip.config import Settings, zone_camera
from stillskip.errors import ConfigError, DeviceFailed, RedisUnavailable
from stillskip.incidents import IncidentService, Scene
from stillskip.llm.backends import Backends
from stillskip.records import AlertEvent, Caption, Reader, RedisStore
from stillskip.runtime import Backoff, Retry
from stillskip.watch.llm_client import LlmClient, Stopped
from stillskip.watch.notices import Notices
from stillskip.watch.state_store import TakenOver
from stillskip.watch.suppression import AlertFilter
from stillskip.watch.worker_assignment import WorkerAssignment

_BACKOFF = Backoff(0.2, 5.0)


@dataclass(frozen=True)
class WorkerContext:
    """What all of a worker's jobs share."""

    settings: Settings
    reader: Reader
    store: RedisStore
    backends: Backends
    assignment: WorkerAssignment
    show: Callable[[AlertEvent | Caption], None]
    incidents: IncidentService

    def alert_filter(self, camera: str, source: str) -> AlertFilter:
        def picture_at(time_ns: int) -> bytes | None:  # not from the incidents: a replay may lack Redis
            return self.incidents.masks().picture(source, self.reader.store.picture(source, time_ns))

        return AlertFilter(lambda: self.incidents.false_positives(camera), picture_at)

    def illustrated(self, alert: AlertEvent) -> AlertEvent:
        """With the addresses of its picture and its incident."""
        source, address = zone_camera(alert["camera"], alert.get("zone")), self.settings.console_url
        pictured = self.reader.picture(source, alert["time_ns"]) is not None
        url = f"{address}/api/cameras/{quote(source)}/pictures/{alert['time_ns']}.jpg"
        alert = alert | {"picture": url if pictured else None}
        if self.settings.public_url and alert.get("incident"):
            alert["link"] = f"{address}/#/incidents/{alert['incident']}"
        return alert

    def keep_scenes(self, scenes: Mapping[str, Scene]) -> None:
        """For when an incident is marked wrong."""
        for incident, scene in scenes.items():
            with suppress(RedisUnavailable):
                self.incidents.store.keep(f"scene {incident}", scene.dump())


class Delivery(Protocol):
    """What a job needs of a dispatcher, which takes the job's alerts to one sink."""

    identity: str
    stopping: threading.Event

    @property
    def busy(self) -> bool: ...

    def begin(self) -> None: ...

    def wake(self) -> None: ...


class Job(ABC):
    """One thread's work for one camera.

    Whenever the tasks that this worker owns change, it starts again from what Redis holds.
    """

    kind: str
    tasks: frozenset[str]
    dispatchers: Sequence[Delivery] = ()

    def __init__(self, context: WorkerContext, source: str, notices: Notices | None = None) -> None:
        """`source` is the camera whose records it reads."""
        self.context, self.source = context, source
        self.notices = notices = notices or Notices(context.store.connection, source, context.show)
        self.position: str | None = None  # the last record that it is through with, while it reads records
        self.stopping, self.begun = threading.Event(), threading.Event()
        self.llm = LlmClient(context.backends, notices, self.stopping)

    def begin(self) -> None:
        """Settles where tasks start that nobody has done before, whoever will own them."""
        for dispatcher in self.dispatchers:
            dispatcher.begin()

    @abstractmethod
    def run_while_owner(self, owned: frozenset[str]) -> None: ...

    def owned(self) -> frozenset[str]:
        return frozenset() if self.stopping.is_set() else self.tasks & self.context.assignment.share(self.source).owned

    def run(self) -> None:
        """One camera's surprise must not silence the others, so it is tried again."""
        retry = Retry(_BACKOFF, self.stopping, self.source)
        while not self.stopping.is_set():
            with retry.attempt(Exception, fatal=(ConfigError, DeviceFailed)), suppress(TakenOver, Stopped):
                if not self.begun.is_set():
                    self.begin()
                    self.begun.set()
                if owned := self.owned():
                    self.run_while_owner(owned)
            self.position = None
            self.stopping.wait(0.1)
        self.notices.flush(now=True)
