"""What a camera's `events` stream says. docs/records.md defines the fields."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypedDict


@dataclass(frozen=True)
class Online:
    """The event that a camera gives pictures, in a new epoch."""

    type: ClassVar[str] = "online"

    time_ns: int
    epoch: int
    codec: str
    width: int
    height: int


@dataclass(frozen=True)
class Offline:
    """The event that a camera has stopped giving pictures."""

    type: ClassVar[str] = "offline"

    time_ns: int
    reason: str
    final: bool = False


class Place(TypedDict):
    """A clip's position: its epoch and its sequence number."""

    epoch: int
    seq: int


@dataclass(frozen=True)
class Gap:
    """The event that some frames or clips are missing, with the cause."""

    type: ClassVar[str] = "gap"

    cause: str
    since_ns: int
    until_ns: int
    time_ns: int | None = None  # by default, when it is written
    frames: int | None = None
    packets: int | None = None
    epoch: int | None = None
    first_seq: int | None = None
    last_seq: int | None = None
    after: Place | None = None
    before: Place | None = None

    def joined(self, later: "Gap") -> "Gap":
        """One gap for two runs of lost frames."""
        return replace(self, until_ns=later.until_ns, frames=(self.frames or 0) + (later.frames or 0))


Event = Online | Offline | Gap


def is_note(note: object) -> bool:
    """Whether something that was read back has a type, and times that are times."""
    if not isinstance(note, dict) or not isinstance(note.get("type"), str):
        return False
    times = [note.get("time_ns"), note.get("since_ns", 0), note.get("until_ns", 0)]
    return all(type(time) is int and 0 <= time < 2**63 for time in times)


def event_data(event: Event) -> dict[str, Any]:
    """Without the fields that do not apply."""
    data = {name: value for name, value in vars(event).items() if value is not None and value is not False}
    if "before" in data:
        data.setdefault("after", None)
    return data
