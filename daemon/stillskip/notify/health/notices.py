"""What one sink has been told, and what it is told next: grouped by cause, rate-limited and ended. Pure logic."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from stillskip.notify.troubles import LOSING, Loss, Trouble
from stillskip.records import AlertEvent
from stillskip.records.notes import NoticeType
from stillskip.stored_json import StoredJson
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import digest

_BURST = 10.0  # notices. After that, one more is allowed for each two `offline_after`.
_SOONER = ("engine", "refused", "undelivered")  # these are told after a third of `offline_after`
_TYPES: dict[str, tuple[NoticeType, NoticeType]] = {
    "offline": ("camera_offline", "camera_online"),
    "engine": ("engine_down", "engine_up"),
}
_PERIODS_LISTED = 1000

Key = tuple[str, str]
"""A camera and a cause."""


class Item(NamedTuple):
    """One camera's line in a notice."""

    camera: str
    cause: str
    since_ns: int
    until_ns: int | None = None  # None while it lasts


@dataclass(frozen=True)
class Notice:
    """A message, with what it tells."""

    alert: AlertEvent
    began: Sequence[Item] = ()
    ended: Sequence[Item] = ()
    losses: Sequence[Item] = ()


def _message(kind: NoticeType, items: Sequence[Item], reason: str, time_ns: int) -> AlertEvent:
    cameras = sorted({item.camera for item in items} - {""})
    alert = AlertEvent(type=kind, cause=items[0].cause, cameras=cameras, time_ns=time_ns, time=iso_time(time_ns))
    alert["key"] = digest(kind, sorted((item.camera, item.cause, item.since_ns) for item in items))
    alert["since_ns"] = min(item.since_ns for item in items)
    alert["periods"] = [item._asdict() for item in items[:_PERIODS_LISTED]]
    if items[0].until_ns:
        alert["until_ns"] = max(item.until_ns or 0 for item in items)
    if cameras:
        alert["camera"] = cameras[0]
    if reason:
        alert["reason"] = reason
    if kind == "engine_down":
        alert["error"] = reason
    return alert


def _types(cause: str) -> tuple[NoticeType, NoticeType]:
    return _TYPES.get(cause, ("trouble", "trouble_over"))


@dataclass
class SinkHealth(StoredJson):
    """What a sink knows, and the losses that wait for it, merged into one for each camera and cause."""

    told: list[Item] = field(default_factory=list)
    # On their way to it, or told to the address that it replaced. They are told while they last, and ended either way.
    maybe_told: list[Item] = field(default_factory=list)
    losses: list[Item] = field(default_factory=list)
    waiting_ns: int = 0  # since when losses have
    allowance: float = _BURST
    allowed_ns: int = 0  # when that was counted

    @property
    def cameras(self) -> set[str]:
        """Those of which it has more to hear."""
        return {item.camera for item in (*self.told, *self.maybe_told, *self.losses)}

    def lose(self, camera: str, loss: Loss, now_ns: int) -> None:
        self.waiting_ns = self.waiting_ns if self.losses else now_ns
        for item in [each for each in self.losses if each[:2] == (camera, loss.cause)]:
            self.losses.remove(item)
            loss = loss.joined(Loss(item.cause, item.since_ns, item.until_ns or 0))
        self.losses.append(Item(camera, *loss))

    def take_over(self, other: "SinkHealth", cameras: Set[str], now_ns: int) -> None:
        """What another sink had yet to hear of these cameras, whose watches have this one in its place."""
        self._may_know([item for item in (*other.told, *other.maybe_told) if item.camera in cameras])
        for item in (each for each in other.losses if each.camera in cameras):
            self.lose(item.camera, Loss(item.cause, item.since_ns, item.until_ns or 0), now_ns)

    def _may_know(self, items: Sequence[Item]) -> None:
        known = {item[:2] for item in (*self.told, *self.maybe_told)}
        self.maybe_told += {item[:2]: item for item in items if item[:2] not in known}.values()

    def _began(self, wanted: Mapping[Key, Trouble], now_ns: int, after_ns: float) -> Notice | None:
        known = {item[:2] for item in self.told}
        untold = {key: trouble for key, trouble in wanted.items() if key not in known}

        def has_lasted(trouble: Trouble, share: float) -> bool:
            return abs(now_ns - trouble.since_ns) >= share * after_ns / (3 if trouble.cause in _SOONER else 1)

        if (first := next((each for each in untold.values() if has_lasted(each, 1)), None)) is None:
            return None
        alike = {key: each for key, each in untold.items() if each.cause == first.cause and has_lasted(each, 0.5)}
        items = [Item(*key, each.since_ns) for key, each in alike.items()]
        since_ns = min(item.since_ns for item in items)
        return Notice(_message(_types(first.cause)[0], items, first.reason, since_ns), began=items)

    def _ended(self, present: Set[Key], now_ns: int) -> Notice | None:
        """It stands for the losses of its time too."""
        if not (over := [item for item in (*self.told, *self.maybe_told) if item[:2] not in present]):
            return None
        cause = over[0].cause
        ended = [item for item in over if item.cause == cause]
        cameras = {item.camera for item in ended} if cause in LOSING else ()
        losses = [each for each in self.losses if each.camera in cameras]
        earliest_ns = {each.camera: each.since_ns for each in sorted(losses, key=lambda each: -each.since_ns)}
        items = [
            Item(camera, cause, min(at_ns, earliest_ns.get(camera, at_ns)), now_ns) for camera, _, at_ns, _ in ended
        ]
        return Notice(_message(_types(cause)[1], items, "", now_ns), ended=ended, losses=losses)

    def _lost(self, wanted: Mapping[Key, Trouble], now_ns: int, after_ns: float) -> Notice | None:
        """While a camera is still losing video, that trouble's notices will speak for it."""
        losing = {camera for camera, cause, *_ in (*wanted, *self.told, *self.maybe_told) if cause in LOSING}
        losses = [each for each in self.losses if each.camera not in losing]
        if not losses or abs(now_ns - self.waiting_ns) < after_ns / 3:
            return None
        return Notice(
            _message("skipped", losses, ", ".join(sorted({each.cause for each in losses})), now_ns), losses=losses
        )

    def _allowance_at(self, now_ns: int, after_ns: float) -> float:
        return min(_BURST, self.allowance + abs(now_ns - self.allowed_ns) / max(2 * after_ns, NS))

    def next_notice(
        self, wanted: Mapping[Key, Trouble], present: Set[Key], now_ns: int, offline_after_s: float
    ) -> Notice | None:
        """`wanted` are the troubles of watches that are on. One that was told lasts while it is `present` at all."""
        after_ns = offline_after_s * NS
        if self._allowance_at(now_ns, after_ns) < 1:
            return None
        notice = (
            self._began(wanted, now_ns, after_ns)
            or self._ended(present, now_ns)
            or self._lost(wanted, now_ns, after_ns)
        )
        if notice:
            self.allowance, self.allowed_ns = self._allowance_at(now_ns, after_ns) - 1, now_ns
            self._may_know(notice.began)
        return notice

    def sent(self, notice: Notice) -> None:
        ended, reported = set(notice.ended), set(notice.losses)
        self.told = [*(item for item in self.told if item not in ended), *notice.began]
        settled = {item[:2] for item in (*notice.began, *notice.ended)}
        self.maybe_told = [item for item in self.maybe_told if item[:2] not in settled]
        self.losses = [item for item in self.losses if item not in reported]
