"""From what Redis has of a camera, to what is wrong with its watches now and what time they have lost. Pure logic."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stillskip.stored_json import StoredJson
from stillskip.units import NS

CAUSES = {
    "offline": "the camera is offline",
    "flapping": "the camera keeps going offline",
    "dropping": "frames are being dropped",
    "black": "the picture is black",
    "covered": "the camera is covered",
    "frozen": "the picture is frozen",
    "refused": "the language model refuses the frames",
    "question": "the watch cannot be relied on",
    "other_zone": "a zone that the watch needs has no video",
    "engine": "the language model is down",
    "no_worker": "no worker is running",
    "behind": "the worker is behind, so alerts are late",
    "failure": "the worker keeps failing",
    "undelivered": "alerts are not being delivered",
    "redis": "Redis is not working",
    "disk": "the disk is full",
    "archive": "nothing is being archived",
}
LOSING = frozenset({"offline", "flapping", "dropping", "black", "covered", "frozen", "refused"})
"""Under these, video is lost. Under the others it waits, and is judged late."""

_ON_PURPOSE = ("end of file", "paused", "removed")
_DROPS = ("overload", "out_of_memory", "encoder_error", "spool_full", "undecodable")
_LEAST_LOSS_NS = 3 * NS // 2  # in all. Less hides no event, and every network loses a frame now and then.
_LEASE_NS = 10 * NS
# So many losses within so many times `offline_after` are one lasting trouble, until there is calm for so many.
_FLAPS, _FLAPS_WITHIN, _CALM = 3, 10, 4


class Trouble(NamedTuple):
    """Something that keeps watches from watching."""

    cause: str
    reason: str
    since_ns: int
    watches: tuple[str, ...] = ()  # their ids, unless it is all of the camera's

    def concerns(self, watches: Collection[str]) -> bool:
        return not self.watches or any(each in watches for each in self.watches)

    @property
    def text(self) -> str:
        return ": ".join(filter(None, (CAUSES.get(self.cause, self.cause), self.reason)))


class Loss(NamedTuple):
    """Time that is over, and that was not watched, or not all of it."""

    cause: str
    since_ns: int
    until_ns: int

    def joined(self, other: "Loss") -> "Loss":
        return Loss(other.cause, min(self.since_ns, other.since_ns), max(self.until_ns, other.until_ns))


@dataclass(frozen=True)
class Look:
    """What Redis has of a camera now, and what has been written since the last look."""

    leased: bool = True
    is_file: bool = False
    cursor: str = "1"  # it changes with all that the daemon writes. Empty if it never has.
    events: Sequence[dict[str, Any]] = ()
    lapses: Sequence[dict[str, Any]] = ()
    workers: Sequence[dict[str, Any]] = ()  # their sign-ups, for its zones too


@dataclass
class CameraHealth(StoredJson):
    """One camera's troubles, and what it takes to follow them from one look to the next."""

    event: str = ""  # with `lapse`: the last that it has read of each stream. Empty before the first look.
    lapse: str = ""
    offline: tuple[int, str] | None = None  # since when, and why
    unleased: tuple[int, str] | None = None  # since when no daemon has it, and the cursor then
    small: Loss | None = None  # losses that are too small to tell as yet
    small_ns: int = 0
    recent: list[Loss] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)

    def _unrecorded(self, events: Sequence[dict[str, Any]]) -> Iterator[Loss]:
        for event in events:
            offline, reason = self.offline, str(event.get("reason"))
            if event["type"] == "gap":
                yield Loss(str(event.get("cause")), event.get("since_ns", 0), event.get("until_ns", event["time_ns"]))
            elif event["type"] == "online" or reason in _ON_PURPOSE:
                self.offline = None if event["type"] == "online" else (event["time_ns"], reason)
                if offline and offline[1] not in _ON_PURPOSE:
                    yield Loss("offline", offline[0], event["time_ns"])
            elif event["type"] == "offline":
                self.offline = offline[0] if offline and offline[1] not in _ON_PURPOSE else event["time_ns"], reason

    def _worth_telling(self, loss: Loss, window_ns: float) -> Loss | None:
        if self.small is None or abs(loss.until_ns - self.small.since_ns) > window_ns:
            self.small, self.small_ns = loss, 0
        self.small, self.small_ns = self.small.joined(loss), self.small_ns + max(0, loss.until_ns - loss.since_ns)
        if self.small_ns < _LEAST_LOSS_NS:
            return None
        whole, self.small = loss if loss.until_ns - loss.since_ns >= _LEAST_LOSS_NS else self.small, None
        if (
            not self.recent or abs(whole.since_ns - self.recent[-1].until_ns) > NS // 2
        ):  # one outage may have two causes
            self.recent = [*self.recent, whole][-_FLAPS:]
        return whole

    def _of_camera(self, look: Look, now_ns: int, after_ns: float) -> Iterator[Trouble]:
        if not look.leased:
            lapsed_ns = min(_LEASE_NS, round(after_ns / 2)) if look.cursor else 0  # since its last renewal
            self.unleased = self.unleased or (now_ns - lapsed_ns, look.cursor)
        elif self.unleased and (look.cursor != self.unleased[1] or not look.cursor):
            self.unleased = None
        if self.offline and self.offline[1] not in _ON_PURPOSE:
            yield Trouble("offline", self.offline[1], self.offline[0])
        elif self.unleased and not self.offline:
            yield Trouble("offline", "no daemon runs it", self.unleased[0])
        if len(self.recent) == _FLAPS and abs(now_ns - self.recent[-1].until_ns) < _CALM * after_ns:
            first, last = self.recent[0], self.recent[-1]
            lasting = next((each for each in self.troubles if each.cause in ("flapping", "dropping")), None)
            if lasting or last.since_ns - first.until_ns < _FLAPS_WITHIN * after_ns:
                is_drop = last.cause in _DROPS
                yield lasting or Trouble(
                    "dropping" if is_drop else "flapping", last.cause if is_drop else "", first.since_ns
                )

    @staticmethod
    def _of_workers(look: Look, watches: Collection[str], now_ns: int) -> Iterator[Trouble]:
        if (orphans := set(watches).difference(*(each["tasks"] for each in look.workers))) and not look.is_file:
            yield Trouble("no_worker", "", now_ns, tuple(sorted(orphans)))
        for cause, reason, tasks in (trouble for each in look.workers for trouble in each.get("troubles", ())):
            yield Trouble(cause, reason, now_ns, tuple(tasks))

    def update(self, look: Look, watches: Collection[str], now_ns: int, offline_after_s: float) -> list[Loss]:
        """Returns the losses that are new. `watches` are the ids of the camera's."""
        after_ns, is_first = max(offline_after_s, 1) * NS, not self.event
        unrecorded = list(self._unrecorded(look.events))
        lapses = [
            Loss(each["cause"], each["since_ns"], each["until_ns"]) for each in look.lapses if each["kind"] != "off"
        ]
        self.event = look.events[-1]["id"] if look.events else self.event or "0-0"
        self.lapse = look.lapses[-1]["id"] if look.lapses else self.lapse or "0-0"
        losses = (
            []
            if is_first or look.is_file
            else [self._worth_telling(each, _FLAPS_WITHIN * after_ns) for each in unrecorded]
        )
        began_ns = {each.cause: each.since_ns for each in self.troubles}
        present = [*self._of_camera(look, now_ns, after_ns), *self._of_workers(look, watches, now_ns)]
        self.troubles = [each._replace(since_ns=began_ns.get(each.cause, each.since_ns)) for each in present]
        return [] if is_first else [*filter(None, losses), *lapses]
