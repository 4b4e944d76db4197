"""One raise of a watch, how it ended, and what people made of it."""

import re
from dataclasses import dataclass, replace
from typing import Any

from stillskip import limits
from stillskip.config import zone_camera
from stillskip.errors import ConfigError, NotFound
from stillskip.records.videos import VideoOrder
from stillskip.stored_json import StoredJson
from stillskip.units import NS, iso_time

STATES = ("open", "new", "acknowledged", "right", "wrong")
INTERNAL = ("changed_us", "has_picture", "geometry")  # fields that are not shown
CLIP_BEFORE_NS, CLIP_AFTER_NS = 5 * NS, 10 * NS
_VIDEO_AFTER_END_NS = 2 * NS
_VISITS_KEPT = 50


def check_id(identity: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", identity):
        raise NotFound(f"there is no incident {identity[:40]}")
    return identity


def incident_file(camera: str, identity: str, kind: str) -> str:
    """In the archive."""
    return f"cameras/{camera}/incidents/{identity[:2]}/{identity}.{kind}"


def check_state(state: str | None) -> str | None:
    if state not in (None, *STATES):
        raise ConfigError(f"state must be one of {', '.join(STATES)}")
    return state


@dataclass(frozen=True)
class Incident(StoredJson):
    """One raise of a watch, from its start to its end."""

    id: str
    camera: str
    time_ns: int
    question: str
    score: float
    entry: str = ""
    pts: float = 0
    watch: str = ""
    name: str | None = None
    zone: str | None = None
    looks_for: str | None = None
    replay: bool = False
    late: bool = False
    visits: tuple[int, ...] = ()  # the times of further ones, during it or its cool-down
    confirmed: bool | None = None  # None if no second opinion is asked for
    has_picture: bool = False
    sentence: str | None = None
    geometry: str | None = None  # of the record that the sentence was made from
    ended_ns: int | None = None
    end_reason: str | None = None
    acknowledged_by: str | None = None
    right_by: str | None = None
    wrong_by: str | None = None
    changed_us: int = 0

    @property
    def source(self) -> str:
        """The camera whose pictures it is in."""
        return zone_camera(self.camera, self.zone)

    @property
    def states(self) -> list[str]:
        said_by = {"wrong": self.wrong_by, "right": self.right_by, "acknowledged": self.acknowledged_by}
        seen = next((state for state, by in said_by.items() if by), "new")
        return [seen] if self.ended_ns is not None or self.replay else [seen, "open"]

    @property
    def words(self) -> str:
        return f"{self.name or ''} {self.question}".lower()

    def visited(self, time_ns: int) -> "Incident":
        return replace(self, visits=tuple(sorted({*self.visits, time_ns})[:_VISITS_KEPT]))

    def video_order(self) -> VideoOrder:
        """For its video: at first for the longest that there may be, and once it has ended, for that end."""
        until_ns = self.time_ns + limits.INCIDENT_VIDEO_S * NS
        if self.ended_ns is None:
            return VideoOrder(self.id, self.camera, until_ns, self.time_ns - CLIP_BEFORE_NS, self.time_ns)
        return VideoOrder(self.id, self.camera, max(self.ended_ns + _VIDEO_AFTER_END_NS, self.time_ns + CLIP_AFTER_NS))

    def shown(self, address: str = "") -> dict[str, Any]:
        """`address` is the console's."""
        media = f"{address}/api/incidents/{self.id}" if self.has_picture else None
        links = {"picture": media and f"{media}/picture.jpg", "clip": media and f"{media}/clip.mp4"}
        about = {key: value for key, value in vars(self).items() if key not in INTERNAL}
        states = {"open": "open" in self.states, "state": self.states[0]}
        return about | states | links | {"incident": self.id, "time": iso_time(self.time_ns)}


@dataclass(frozen=True)
class IncidentQuery:
    """Which incidents, newest first."""

    camera: str | None = None
    state: str | None = None
    name: str | None = None  # a part of the watch's name or question
    since_ns: int = 0
    before: tuple[int, str] = (2**63 - 1, "")  # the time and id of the last one on the page before
    limit: int = 50
    among: frozenset[str] | None = None  # only of these cameras

    def until(self, until_ns: int | None) -> "IncidentQuery":
        return self if until_ns is None else replace(self, before=min(self.before, (until_ns + 1, "")))

    def has(self, incident: Incident) -> bool:
        return (
            self.camera in (None, incident.camera)
            and (self.among is None or incident.camera in self.among)
            and self.state in (None, *incident.states)
            and (self.name or "").lower() in incident.words
        )
