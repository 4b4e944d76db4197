"""What a worker's jobs share, and how each takes its turns."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from stillskip.config import Settings, zone_camera
from stillskip.errors import ArchiveError, DeviceFailed, EngineUnavailable, RedisUnavailable, StillskipError
from stillskip.incidents import IncidentService, Scene
from stillskip.llm.understanding import Interpreter
from stillskip.records import AlertEvent, Caption, Jpeg, Reader, Record, RedisStore
from stillskip.runtime import Backoff, Retry
from stillskip.runtime.systemd import is_part_of_up
from stillskip.watch.llm_client import PROBE_EVERY_S, LlmClient, Llms, Stopped
from stillskip.watch.notices import Notices
from stillskip.watch.plan import WatchGroup
from stillskip.watch.scores.criteria import criteria_of
from stillskip.watch.scores.other_zones import OtherZones
from stillskip.watch.scores.scorer import WatchScorer
from stillskip.watch.second_opinions import SecondOpinions
from stillskip.watch.state_store import TakenOver
from stillskip.watch.worker_assignment import WorkerAssignment, WorkerTrouble

_BACKOFF = Backoff(0.2, 5.0)
IDLE_S = 5.0  # the longest between two turns of a job that has no news


def _picture(reader: Reader, source: str, time_ns: int) -> Jpeg | None:
    with suppress(ArchiveError):  # an alert does without
        return reader.store.picture(source, time_ns)
    return None


@dataclass(frozen=True)
class WorkerContext:
    """What all of a worker's jobs share."""

    settings: Settings
    reader: Reader  # with the archive
    recent: Reader  # of Redis alone, so that live work never waits for the archive's disk
    store: RedisStore
    llms: Llms
    assignment: WorkerAssignment
    show: Callable[[AlertEvent | Caption], None]
    incidents: IncidentService
    interpreter: Interpreter

    def scorer(self, group: WatchGroup, reader: Reader, llm: LlmClient, patient: bool) -> WatchScorer:
        """A `patient` one is for stored video, of which no more is to come."""

        def is_withheld(record: Record) -> bool:
            return self.incidents.masks().withhold_record(record)

        return WatchScorer(
            lambda watch: criteria_of(self.interpreter, watch, group.others),
            lambda: self.incidents.taught(group.camera),
            OtherZones(group.camera, reader, llm.read, is_withheld, waits=not patient),
        )

    def second_opinions(self, source: str, reader: Reader, patient: bool) -> SecondOpinions:
        def picture_at(time_ns: int) -> bytes | None:  # not from the incidents: a replay may lack Redis
            return self.incidents.masks().picture(source, _picture(reader, source, time_ns))

        return SecondOpinions(picture_at, patient)

    def illustrated(self, alert: AlertEvent, reader: Reader) -> AlertEvent:
        """With the addresses of its picture and its incident."""
        source, address = zone_camera(alert["camera"], alert.get("zone")), self.settings.console_url
        url = f"{address}/api/cameras/{quote(source)}/pictures/{alert['time_ns']}.jpg"
        alert = alert | {"picture": url if _picture(reader, source, alert["time_ns"]) else None}
        if title := self.incidents.fleet.labels.of(alert["camera"]).title:
            alert["camera_title"] = title
        if (self.settings.public_url or is_part_of_up()) and alert.get("incident"):
            alert["link"] = f"{address}/#/incidents/{alert['incident']}"
        return alert

    def keep_scenes(self, scenes: Mapping[str, Scene]) -> None:
        """For when an incident is marked."""
        for incident, scene in scenes.items():
            with suppress(RedisUnavailable):
                self.incidents.store.keep(f"scene {incident}", scene.dump())


class Job(ABC):
    """A `Task` for one camera. After any failure, it starts again from what Redis holds."""

    kind: str
    tasks: frozenset[str]

    def __init__(self, context: WorkerContext, source: str, notices: Notices | None = None) -> None:
        """`source` is the camera whose records it reads."""
        self.context, self.source, self.lane = context, source, self
        self.notices = notices or Notices(context.store.connection, source, context.show)
        self.position: str | None = None  # the last record that it is through with, while it reads records
        self.stopping = threading.Event()
        self.begun = False  # it has settled where its tasks start, whoever will own them
        self.llm = LlmClient(context.llms, self.notices, self.stopping)
        self._retry = Retry(_BACKOFF, camera=source)

    @abstractmethod
    def work(self) -> float | None:
        """One turn's. It returns what `turn` does."""

    @abstractmethod
    def reset(self) -> None:
        """Drops the work in hand."""

    def leave(self) -> None:
        """Its last turn."""
        self.notices.flush(now=True)

    def owned(self) -> frozenset[str]:
        share = self.context.assignment.share(self.source)
        return self.tasks & share.owned if share else frozenset()

    def troubles(self) -> list[WorkerTrouble]:
        error, tasks = self._retry.error, tuple(sorted(self.owned()))
        failure = None if isinstance(error, RedisUnavailable | None) else error
        reasons = {
            "engine": self.llm.outage,
            "refused": self.llm.refusal,
            "failure": failure and (str(failure) if isinstance(failure, StillskipError) else type(failure).__name__),
        }
        return [WorkerTrouble(cause, reason, tasks) for cause, reason in reasons.items() if reason and tasks]

    def turn(self) -> float | None:
        if self.stopping.is_set():
            with suppress(TakenOver, RedisUnavailable):
                self.leave()
            self.reset()
            return None
        try:
            after_s = self.work()
        except DeviceFailed:
            raise
        except EngineUnavailable:
            return PROBE_EVERY_S / 4
        except Stopped:
            return 0
        except TakenOver:
            self.reset()
            return 0.1
        except Exception as error:  # one camera's surprise must not silence the others
            self.reset()
            self._retry.report(error)
            return self._retry.failed()
        self._retry.succeeded()
        self.notices.flush()
        return after_s
