"""Between the supervisor and an ingest process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from pydantic import SecretStr

from stillskip.config import Camera
from stillskip.errors import StillskipError
from stillskip.pipeline.messages.device import Discard, Loaded
from stillskip.pipeline.usage import Usage
from stillskip.records import Jpeg
from stillskip.records.videos import Video, VideoOrder


class State(StrEnum):
    """The state of a camera. `supervisor.camera_health` says which may follow which."""

    STARTING = "starting"
    REFUSED = "refused"
    CONNECTING = "connecting"
    WAITING = "waiting"
    ONLINE = "online"
    OFFLINE = "offline"
    FINISHED = "finished"
    FAILED = "failed"


@dataclass(frozen=True)
class Start:
    """An order to start a run."""

    run: int
    camera: Camera
    model: Loaded
    gpu: int | None = None  # to decode on
    ice_servers: tuple[SecretStr, ...] = ()
    file_start_ns: int = 0  # the capture time of a file's first frame
    published_ns: int = 0  # an earlier run got this far into the file
    pictured_steps: int = 0  # the views of this many steps are sent with their pixels
    zones: Mapping[str, "Start"] = field(default_factory=dict)  # runs that are cut from this one's pictures
    standing_by: bool = False
    pictures: bool = False
    watched: bool = False
    buffered: bool = False  # its latest packets are kept, for incidents
    may_ask_for_gpu: bool = False  # with `ChangeDecoder`


@dataclass(frozen=True, slots=True)
class PictureKept:
    """A JPEG to publish."""

    run: int
    picture: Jpeg


@dataclass(frozen=True, slots=True)
class StandBy:
    """A live camera stays connected, and passes its pictures over, while another daemon publishes it."""

    run: int
    until_ns: int | None  # None until further notice


@dataclass(frozen=True)
class Steer:
    """An order that says what Redis wants of a run now."""

    run: int
    held: bool  # a file waits while its records do
    keep_pictures: bool
    buffered: bool


@dataclass(frozen=True)
class KeepVideo:
    """An order to make an incident's video, or to end it."""

    run: int
    order: VideoOrder


@dataclass(frozen=True)
class VideoPart:
    """The next part of an incident's video, with all masks applied."""

    run: int
    video: Video  # up to the end of this part
    data: bytes


@dataclass(frozen=True, slots=True)
class Stop:
    """An order to end a run, once its queued steps are encoded."""

    run: int
    reason: str


@dataclass(frozen=True)
class Retune:
    """A request to apply settings that take effect at the next step."""

    camera: Camera


@dataclass(frozen=True)
class Snapshot:
    """A request for the latest picture as a JPEG, or None."""


@dataclass(frozen=True)
class Offer:
    """A WHIP publisher's offer, which asks for an `Answer`."""

    sdp: str


@dataclass(frozen=True)
class HangUp:
    """A request to end a WHIP session. The reply says whether there was one."""

    session: str


@dataclass(frozen=True)
class Request:
    """A request to one run, numbered so that its `Reply` can be matched."""

    run: int
    number: int
    body: Retune | Snapshot | Offer | HangUp


@dataclass(frozen=True)
class Answer:
    """The answer to a WHIP offer."""

    session: str
    sdp: str


@dataclass(frozen=True)
class Reply:
    """The reply to a `Request`."""

    run: int
    number: int
    body: bytes | Answer | bool | StillskipError | None


@dataclass(frozen=True, slots=True)
class StateChange:
    """A report that a camera's state has changed."""

    run: int
    state: State
    error: str | None = None


@dataclass(frozen=True, slots=True)
class SessionOver:
    """A report that a WHIP session has ended."""

    run: int
    session: str


@dataclass(frozen=True, slots=True)
class ChangeDecoder:
    """The run is about to end in order, and should be started again."""

    run: int
    pixels: int  # in a frame, for NVDEC; 0 for software
    context_failed: bool  # NVDEC is of no more use in this process


@dataclass(frozen=True, slots=True)
class SourceOver:
    """The run's last message to the supervisor."""

    run: int


@dataclass(frozen=True, slots=True)
class View:
    """The latest step."""

    pts: float
    source_size: tuple[int, int]
    recomputed: np.ndarray  # bool [h, w]
    dynamic: np.ndarray  # likewise: the cells with learned movement
    pixels: np.ndarray | None = None
    blind: str | None = None
    time_ns: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """A run's statistics since the last report, and its latest step."""

    run: int
    usage: Usage
    view: View | None
    duration_s: float  # of a file


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """An ingest process's sign of life. It names a run that hangs, if there is one."""

    stuck: int | None  # a run that has been inside one call to FFmpeg for too long


SupervisorToIngest = Start | StandBy | Steer | KeepVideo | Stop | Discard | Request
IngestToSupervisor = (
    StateChange | SessionOver | ChangeDecoder | SourceOver | Progress | PictureKept | VideoPart | Reply | Heartbeat
)
