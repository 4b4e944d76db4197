"""Between the node and an ingest process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from pydantic import SecretStr

from stillskip.config import Camera
from stillskip.errors import StillskipError
from stillskip.pipeline.messages.device import Discard, Loaded
from stillskip.pipeline.usage import Usage
from stillskip.records.jpegs import Jpeg


class State(StrEnum):
    """Of a camera. `node.state` says which may follow which."""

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
    may_ask_for_gpu: bool = False  # with `ChangeDecoder`


@dataclass(frozen=True, slots=True)
class KeepPictures:
    run: int
    wanted: bool


@dataclass(frozen=True, slots=True)
class Kept:
    run: int
    picture: Jpeg


@dataclass(frozen=True, slots=True)
class StandBy:
    """A live camera stays connected, and passes its pictures over, while another daemon publishes it."""

    run: int
    until_ns: int | None  # None until further notice


@dataclass(frozen=True, slots=True)
class Hold:
    """A file waits while its records do."""

    run: int
    held: bool


@dataclass(frozen=True, slots=True)
class Stop:
    run: int
    reason: str


@dataclass(frozen=True)
class Retune:
    """Settings that take effect at the next step."""

    camera: Camera


@dataclass(frozen=True)
class Snapshot:
    """Asks for the latest picture as a JPEG, or None."""


@dataclass(frozen=True)
class Offer:
    """A WHIP publisher's. Asks for an `Answer`."""

    sdp: str


@dataclass(frozen=True)
class HangUp:
    """Ends a WHIP session. Asks whether there was one."""

    session: str


@dataclass(frozen=True)
class Request:
    run: int
    number: int
    body: Retune | Snapshot | Offer | HangUp


@dataclass(frozen=True)
class Answer:
    session: str
    sdp: str


@dataclass(frozen=True)
class Reply:
    run: int
    number: int
    body: bytes | Answer | bool | StillskipError | None


@dataclass(frozen=True, slots=True)
class StateChange:
    run: int
    state: State
    error: str | None = None


@dataclass(frozen=True, slots=True)
class SessionOver:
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
    """The run's last message to the node."""

    run: int


@dataclass(frozen=True, slots=True)
class View:
    """The latest step."""

    pts: float
    source_size: tuple[int, int]
    recomputed: np.ndarray  # bool [h, w]
    restless: np.ndarray  # likewise: the cells with learned movement
    pixels: np.ndarray | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    run: int
    usage: Usage
    view: View | None
    duration_s: float  # of a file


@dataclass(frozen=True, slots=True)
class Heartbeat:
    stuck: int | None  # a run that has been inside one call to FFmpeg for too long


NodeToIngest = Start | StandBy | KeepPictures | Hold | Stop | Discard | Request
IngestToNode = StateChange | SessionOver | ChangeDecoder | SourceOver | Progress | Kept | Reply | Heartbeat
