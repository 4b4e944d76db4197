"""Durations, sizes and times as people write them."""

import contextlib
import re
import time
from datetime import MAXYEAR, MINYEAR, UTC, datetime, timedelta

from stillskip.errors import ConfigError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": 86400, "w": 604800}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
_TIME_OF_DAY = re.compile(r"noon|midnight|\d\d?([:.]\d\d)?(:\d\d)?\s*([ap]\.?m\.?)?", re.IGNORECASE)
_DURATION_LENGTH = 100
NS = 10**9


def parse_duration(text: str) -> float:
    """Seconds in `30s`, `1h30m`, `2 days`, or a bare number of seconds."""
    if len(lower := text.lower().strip()) > _DURATION_LENGTH:
        raise ConfigError(f"a duration is at most {_DURATION_LENGTH} characters, such as 30s, 10m, 1h30m or 2d")
    if re.fullmatch(r"\d+(\.\d+)?", lower):
        return float(lower)
    spans = [(float(n), _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s"))) for n, unit in _SPAN.findall(lower)]
    if not spans or _SPAN.sub("", lower) or not all(scale for _, scale in spans):
        raise ConfigError(f"{text!r} is not a duration such as 30s, 10m, 1h30m or 2d")
    return sum(count * (scale or 0) for count, scale in spans)


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def to_ns(moment: datetime | int | None) -> int | None:
    """UTC nanoseconds. A datetime without a zone is local."""
    if isinstance(moment, datetime):
        return (moment.astimezone(UTC) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 1000
    if moment is not None and not hasattr(moment, "__index__"):
        raise ConfigError(f"a time must be a datetime or whole UTC nanoseconds, got {moment!r}")
    return moment


def format_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS).strftime("%Y-%m-%d %H:%M:%S")


def iso_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS, UTC).isoformat(timespec="milliseconds")


def _ambiguous(text: str) -> bool:
    """A bare number that is not seconds since 1970, or a date whose day and month could be swapped."""
    if text.isdigit():
        return len(text) != 10
    date = re.search(r"(?<![\d/.:-])(\d\d?)[/.-](\d\d?)[/.-]\d{2,4}\b", text)
    return date is not None and int(date[1]) != int(date[2]) and max(int(date[1]), int(date[2])) <= 12


def parse_time(text: str, now_ns: int, after_ns: int | None = None) -> int:
    """A local time. One without a date is the latest such time by `now_ns`, or the first after `after_ns`."""
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):  # dateparser lacks ISO 8601's compact forms
        return to_ns(datetime.fromisoformat(text)) or 0
    if _ambiguous(text):
        raise ConfigError(f"the time {text!r} could be read in several ways; write it like 2026-03-01 14:30")
    import dateparser

    now = datetime.fromtimestamp(now_ns / NS)
    if text.lower() in ("today", "yesterday"):  # the parser would keep the current time of day
        now = datetime.combine(now, datetime.min.time())
    moment = dateparser.parse(text, languages=["en"], settings={"RELATIVE_BASE": now, "PREFER_DATES_FROM": "past"})
    if moment is None or not MINYEAR < moment.year < MAXYEAR:  # in those two, a change of zone can overflow
        raise ConfigError(f"{text!r} is not a time such as 14:30, 2am, 'yesterday 22:00' or 2026-03-01T14:30")
    if _TIME_OF_DAY.fullmatch(text):
        base = now if after_ns is None else datetime.fromtimestamp(after_ns / NS)
        moment = datetime.combine(base, moment.time())
        if after_ns is None and moment > base:
            moment -= timedelta(days=1)
        elif after_ns is not None and moment <= base:
            moment += timedelta(days=1)
    return to_ns(moment) or 0


def clamped_ns(time_ns: int) -> int:
    """Within the times that can be stored: from 1970 to 2116."""
    return min(max(0, time_ns), 2**62)


def parse_range(
    last: str | None, since: str | None, until: str | None, now_ns: int | None = None
) -> tuple[int | None, int | None]:
    """The options `--last`, `--since` and `--until` as UTC nanoseconds. None is an open end."""
    now_ns = now_ns or time.time_ns()
    if last is not None:
        if since or until:
            raise ConfigError("give either --last, or --since and --until")
        return max(0, now_ns - int(parse_duration(last) * NS)), None
    start = parse_time(since, now_ns) if since else None
    end = parse_time(until, now_ns, start) if until else None
    if start is not None and end is not None and end <= start:
        raise ConfigError(f"--until ({format_time(end)}) must be after --since ({format_time(start)})")
    return start and clamped_ns(start), end and clamped_ns(end)
