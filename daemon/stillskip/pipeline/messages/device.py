"""Between the supervisor and the device."""

from dataclasses import dataclass, field

import numpy as np

from stillskip.errors import StillskipError
from stillskip.models import Family
from stillskip.pipeline.messages.shared import SharedBlock
from stillskip.pipeline.messages.steps import Announce, End, Rules, Stamp
from stillskip.pipeline.usage import Usage
from stillskip.records import Repairs


@dataclass(frozen=True)
class Load:
    """The first message."""

    model: str
    revision: str | None = None
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    cache_bytes: int | None = None
    pack_files: bool = False  # rounding depends on a batch's shape, so files otherwise run alone and keep their hashes
    secrets: dict[str, str] = field(default_factory=dict, repr=False)  # variables that only a download needs


@dataclass(frozen=True, slots=True)
class Discard:
    """An order to drop a run's queued steps, as there is no time left to encode them. They become a gap."""

    run: int


@dataclass(frozen=True, slots=True)
class ForgetBase:
    """A record may not have reached Redis, so no still record may refer to it."""

    run: int


@dataclass(frozen=True, slots=True)
class Watched:
    """An order that says whether a worker wants the run's early frames."""

    run: int
    watched: bool


@dataclass(frozen=True)
class Loaded:
    """The answer to `Load`, unless that is the error that says why not."""

    model: str
    revision: str
    family: Family
    device: str
    precision: str
    row_dtype: str
    threads: int
    gpu: int | None = None
    decoder_bytes: int = 0  # of the GPU's memory, for NVDEC
    reuses: bool = True  # False if it encodes every step whole, so that nothing need be detected


@dataclass(frozen=True, slots=True)
class Clip:
    """A pruned clip. A still clip has no rows."""

    run: int
    seq: int
    rules: Rules
    shape: tuple[int, int]  # cells down and across
    stamps: list[tuple[Stamp, ...]]
    changed: list[int]
    index: np.ndarray
    rows: np.ndarray  # uint8 [tokens, bytes in a row]
    repairs: Repairs | None = None


@dataclass(frozen=True, slots=True)
class StepPosition:
    """The position of a step in its clip and its epoch."""

    first: Stamp  # of the clip
    after: float | None  # the pts of the step before `unchanged`, unless the epoch has none
    unchanged: list[Stamp]  # the steps just before this one, which held nothing new and were not sent


@dataclass(frozen=True, slots=True)
class EarlyFrame:
    """One whole step, ahead of its clip, so that a watch need not wait for that."""

    run: int
    step: Clip
    place: StepPosition


@dataclass(frozen=True, slots=True)
class SharedClip:
    """A clip or early frame as it travels: without its rows, which lie in shared memory."""

    message: Clip | EarlyFrame
    rows: SharedBlock
    repairs: SharedBlock | None = None


@dataclass(frozen=True, slots=True)
class RowsTaken:
    """The supervisor has received them, so more may be sent."""

    rows: SharedBlock


@dataclass(frozen=True, slots=True)
class FreeRows:
    """The supervisor is done with them."""

    rows: SharedBlock


@dataclass(frozen=True, slots=True)
class GaveUp:
    """The device cannot encode this run."""

    run: int
    error: str


@dataclass(frozen=True, slots=True)
class LinkClosed:
    """A report that all that came from this ingest process has been passed on."""

    link: int


@dataclass(frozen=True, slots=True)
class DeviceReport:
    """The device's statistics. It is also the heartbeat: it comes only while the loop goes round."""

    usage: dict[int, Usage]  # by run
    cache_bytes: int
    memory_bytes: int
    busy_s: float  # since the start


SupervisorToDevice = Load | Discard | ForgetBase | Watched | RowsTaken | FreeRows
DeviceToSupervisor = (
    Loaded | StillskipError | Clip | EarlyFrame | SharedClip | Announce | End | GaveUp | LinkClosed | DeviceReport
)
