"""What a worker's threads share, and the loop that each runs for one camera."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

import structlog

from stillskip.config import Settings
from stillskip.config.camera import zone_camera
from stillskip.coord.keys import key
from stillskip.errors import ConfigError, DeviceFailed, NotFound, RedisUnavailable
from stillskip.incidents.false_positives import Scene
from stillskip.incidents.service import Register, as_shown
from stillskip.llm.backends.routing import Backends
from stillskip.notify.sinks import Message
from stillskip.notify.sinks.registry import Sinks
from stillskip.records import Reader
from stillskip.records.stores.redis import RedisStore
from stillskip.runtime.retry import Backoff
from stillskip.watch.alert_state import Note
from stillskip.watch.llm_client import Asker, Stopped
from stillskip.watch.notices import Notices
from stillskip.watch.state_store import TakenOver
from stillskip.watch.suppression import Vetting
from stillskip.watch.worker_assignment import Roster

if TYPE_CHECKING:
    from stillskip.notify.dispatcher import Courier

log = structlog.get_logger()

_BACKOFF = Backoff(0.2, 5.0)


@dataclass(frozen=True)
class Context:
    settings: Settings
    reader: Reader
    store: RedisStore
    backends: Backends
    roster: Roster
    show: Callable[[Note], None]
    register: Register
    sinks: Sinks

    def vetting(self, camera: str, source: str) -> Vetting:
        def picture_at(time_ns: int) -> bytes | None:  # not from the book: a replay may have only an archive
            return self.register.masks().picture(source, self.reader.store.picture(source, time_ns))

        return Vetting(lambda: self.register.wrong_scenes(camera), picture_at)

    def _picture(self, source: str, time_ns: int) -> bytes | None:
        """Under the masks as they are now."""
        with suppress(NotFound):
            return self.register.picture_at(source, time_ns)
        return None

    def illustrated(self, note: Note) -> Note:
        """With the addresses of its picture and its incident."""
        source, address = zone_camera(note["camera"], note.get("zone")), self.settings.console_url
        pictured = self.reader.picture(source, note["time_ns"]) is not None
        links = {
            "picture": f"{address}/api/cameras/{quote(source)}/pictures/{note['time_ns']}.jpg" if pictured else None
        }
        if self.settings.public_url and note.get("incident"):
            links["link"] = f"{address}/#/incidents/{note['incident']}"
        return note | links

    def keep_scenes(self, scenes: Mapping[str, Scene]) -> None:
        """For when an incident is marked wrong."""
        for incident, scene in scenes.items():
            with suppress(RedisUnavailable):
                self.register.book.keep(f"scene {incident}", scene.dump())

    def message(self, note: Note) -> Message:
        """For one attempt: a mask may be drawn before the next."""
        source = zone_camera(note.get("camera", ""), note.get("zone"))
        if note["type"] != "raised" and note.get("incident"):
            with suppress(RedisUnavailable):
                if (incident := self.register.book.get(note["incident"])) and incident.sentence:
                    sentence = as_shown(incident, self.register.masks()).sentence
                    note = note | {"sentence": sentence} if sentence else note
        return Message(note, partial(self._picture, source, note["time_ns"])) if note.get("picture") else Message(note)


class Job(ABC):
    """It works in *spells*: each begins from what Redis holds, and lasts while this worker owns the same tasks."""

    tasks: frozenset[str]
    couriers: Sequence["Courier"] = ()

    def __init__(self, context: Context, source: str, group: str, notices: Notices) -> None:
        """`source` is the camera whose records it reads, and `group` what the lag metric calls it."""
        self.context, self.source, self.group, self.notices = context, source, group, notices
        self.stopping, self.begun = threading.Event(), threading.Event()
        self.asker = Asker(context.backends, notices, self.stopping)

    @abstractmethod
    def begin(self) -> None:
        """Settles where tasks start that nobody has done before, whoever will own them."""

    @abstractmethod
    def spell(self, owned: frozenset[str]) -> None: ...

    def owned(self) -> frozenset[str]:
        return frozenset() if self.stopping.is_set() else self.tasks & self.context.roster.share(self.source).owned

    def report_position(self, entry: str) -> None:
        self.context.roster.positions.setdefault(self.source, {})[self.group] = entry

    def left_group_position(self) -> str | None:
        """Workers of the first release were a consumer group of this name. It is removed once they are gone."""
        clips = key(self.source, "clips")
        with self.context.store.connection.use() as client:
            groups = client.xinfo_groups(clips) if client.exists(clips) else []
            if not (group := next((each for each in groups if each["name"] == self.group.encode()), None)):
                return None
            idle_ms = min((each["idle"] for each in client.xinfo_consumers(clips, self.group)), default=float("inf"))
            if idle_ms > self.context.settings.reclaim_after * 1000:
                client.xgroup_destroy(clips, self.group)
                client.delete(key(self.source, f"results:{self.group}"))
        return str(group["last-delivered-id"].decode())

    def run(self) -> None:
        failures = 0
        while not self.stopping.is_set():
            try:
                if not self.begun.is_set():
                    self.begin()
                    self.begun.set()
                if owned := self.owned():
                    self.spell(owned)
                failures = 0
            except (TakenOver, Stopped):
                pass
            except (ConfigError, DeviceFailed):
                raise
            except RedisUnavailable as error:
                failures += 1
                if failures == 1:
                    log.warning(f"{error}; trying again", camera=self.source)
            except Exception:  # one camera's surprise must not silence the others
                failures += 1
                log.exception("watching failed unexpectedly; trying again", camera=self.source)
            self.context.roster.positions.get(self.source, {}).pop(self.group, None)
            self.stopping.wait(_BACKOFF.delay_s(failures) if failures else 0.1)
        self.notices.flush(now=True)
