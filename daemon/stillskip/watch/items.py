"""What a `Tracker` is given beside steps, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stillskip.incidents import Scene
from stillskip.records import AlertEvent, Span
from stillskip.records.coverage.watches import Lapse
from stillskip.units import NS
from stillskip.watch.alert_state import Observation
from stillskip.watch.steps import WatchedStep

HOLE_NS = 4 * NS  # whoever is there after so much video is missing may be somebody else


class Undecided(Exception):
    """A watch waits for something that a step needs: a second opinion, or another zone's video."""


@dataclass(frozen=True)
class Outage:
    """The moment at which a camera went offline."""

    time_ns: int
    reason: str

    def lasts_until(self, step: WatchedStep) -> bool:
        """Long enough to end an incident. A handover between daemons, or a quick reconnection, does not."""
        return step.time_ns - self.time_ns > HOLE_NS


@dataclass(frozen=True)
class RecordDone:
    """A marker that all steps up to the end of this record have been given, or never will be."""

    entry: str
    lost: str | None = None  # why not


Item = WatchedStep | Outage | RecordDone


class Junction(NamedTuple):
    """Where a backlog ends, now that the live pass has seen how the video goes on."""

    joined: bool  # an event runs across it, and that one is the live pass's
    step: Observation | None  # None if it ends where the jump did


@dataclass
class Outcome:
    """What some steps have led to."""

    alerts: list[AlertEvent] = field(default_factory=list)
    visits: list[AlertEvent] = field(default_factory=list)
    spans: list[tuple[str, Span]] = field(default_factory=list)  # those that ended, each with its stream
    lapses: list[Lapse] = field(default_factory=list)  # likewise
    scenes: dict[str, Scene] = field(default_factory=dict)  # by the incident that each raised
    junctions: dict[str, Junction] = field(default_factory=dict)  # by watch
    steps: int = 0
