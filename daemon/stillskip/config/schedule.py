"""When a watch is on: `Mon-Fri 22:00-06:00; Sat, Sun; Europe/London`."""

import re
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES, _MINUTE_NS = 24 * 60, 60 * 10**9
_EXAMPLE = '"Mon-Fri 22:00-06:00; Sat, Sun; Europe/London"'
_TIME = r"(\d{1,2})(?::(\d\d))? ?([ap]m)?"
_WINDOW = re.compile(rf"([a-z ,-]*?)[ ,]*(?:{_TIME}-{_TIME})?")


@dataclass(frozen=True)
class Window:
    """A span of time that recurs on some days of the week."""

    days: frozenset[int]  # on which it begins, with Monday as 0
    first_minute: int
    minutes: int


@dataclass(frozen=True)
class Schedule:
    """A set of weekly windows in one time zone."""

    windows: tuple[Window, ...]
    zone: ZoneInfo

    def _minutes_into(self, time_ns: int) -> list[int]:
        """Each window that it is in."""
        local = datetime.fromtimestamp(time_ns // 10**9, self.zone)
        minute = local.hour * 60 + local.minute
        return [
            into
            for window in self.windows
            for days_ago in (0, 1)
            if (local.weekday() - days_ago) % 7 in window.days
            and 0 <= (into := minute + days_ago * _DAY_MINUTES - window.first_minute) < window.minutes
        ]

    def covers(self, time_ns: int) -> bool:
        """By the clock on the wall there: an hour that is skipped never comes, and one that is repeated comes twice."""
        return bool(self._minutes_into(time_ns))

    def begins_at(self, time_ns: int) -> bool:
        """In that minute, even if another window has just ended."""
        into = self._minutes_into(time_ns)
        return bool(into) and (max(into) == 0 or not self.covers(time_ns - _MINUTE_NS))

    def ends_at(self, time_ns: int) -> bool:
        return self.covers(time_ns - _MINUTE_NS) and (not self.covers(time_ns) or self.begins_at(time_ns))


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{word[:20]!r} is not a day; write a schedule as {_EXAMPLE}")


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in text.replace("weekdays", "mon-fri").replace("weekends", "sat-sun").replace(",", " ").split():
        first, dash, last = part.partition("-")
        length = (_day(last) - _day(first)) % 7 + 1 if dash else 1
        days |= {(_day(first) + later) % 7 for later in range(length)}
    return frozenset(days or range(7))


def _minute(hour: str, minute: str | None, half: str | None) -> int:
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    total = hours * 60 + int(minute or 0)
    if int(minute or 0) > 59 or total > _DAY_MINUTES or (half and not 1 <= int(hour) <= 12):
        raise ValueError(f"{hour}:{minute or '00'}{half or ''} is not a time of day")
    return total


def _window(text: str) -> Window:
    if not (match := _WINDOW.fullmatch(re.sub(r" ?(?:[-\u2013]| to ) ?", "-", text.lower()))):
        raise ValueError(f"cannot read {text[:40]!r}; write a schedule as {_EXAMPLE}")
    days, *times = match.groups()
    if times[0] is None:
        return Window(_days(days), 0, _DAY_MINUTES)
    first, end = _minute(*times[:3]), _minute(*times[3:])
    return Window(_days(days), first, (end - first) % _DAY_MINUTES or _DAY_MINUTES)


@lru_cache(1024)
def parse_schedule(text: str) -> Schedule:
    *words, name = text.replace(";", " ; ").split() or [""]
    zones = {each.lower(): each for each in available_timezones() - {"localtime"}}
    if name.lower() not in zones:
        near = get_close_matches(name.lower(), zones, 1, 0.8) or [
            each for each in zones if each.endswith(f"/{name.lower()}")
        ]
        hint = f"did you mean {zones[near[0]]}?" if near else f"write it as {_EXAMPLE}"
        raise ValueError(f"must end with the name of a time zone, not {name[:40]!r}; {hint}")
    parts = [part.strip(" ,") for part in " ".join(words).split(";") if part.strip(" ,")]
    if not parts:
        raise ValueError(f"names no days or hours; write a schedule as {_EXAMPLE}")
    return Schedule(tuple(map(_window, parts)), ZoneInfo(zones[name.lower()]))
