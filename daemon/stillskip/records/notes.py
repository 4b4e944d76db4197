"""The entries of a camera's `alerts` and `captions` streams. At run time they are plain dictionaries, as in JSON."""

from typing import Any, Literal, Required

from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

AlertType = Literal["raised", "cleared", "changed", "offline"]
HealthType = Literal["camera_offline", "camera_online", "engine_down", "engine_up", "trouble", "trouble_over"]
NoticeType = HealthType | Literal["skipped", "set_aside", "visit", "webhook_failed", "digest", "test"]


class AlertEvent(TypedDict, total=False):
    """A watch's alert, or a notice for the operator. docs/alerts.md says which type has which fields."""

    type: Required[AlertType | NoticeType]
    time_ns: int
    time: str
    camera: str
    camera_title: str
    zone: str
    key: str  # the same whenever the same thing is reported
    id: str  # in the stream, once it has been read from there
    replay: bool
    late: bool
    reason: str

    # Of a watch's alert:
    watch: str
    name: str | None
    question: str
    looks_for: str
    score: float
    value: str
    answer: Any  # of a watch with a schema: `value`, parsed
    previous: str | None
    entry: str
    pts: float
    incident: str | None
    confirmed: bool
    unconfirmed: str | None  # why there was no second opinion
    picture: str | None
    link: str
    sentence: str

    # Of a notice:
    since_ns: int
    until_ns: int
    cause: str
    cameras: list[str]
    periods: list[dict[str, Any]]
    error: str
    count: int  # of notices that were joined into this one
    last_entry: str
    alert: str | None  # the key of the one that was not delivered
    sink: str
    title: str
    text: str
    incidents: int


class Caption(TypedDict, total=False):
    """One line of text about an episode."""

    type: Required[Literal["caption"]]
    key: str
    camera: str
    time_ns: int
    since_ns: int
    until_ns: int
    text: str
    geometry: str | None
    model: str  # with `revision`: missing if no model could describe it
    revision: str
    replay: bool
