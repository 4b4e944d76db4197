"""Durations, sizes and times as people write them."""

import re
import time
from datetime import UTC, datetime, timedelta

from stillskip.errors import ConfigError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": 86400, "w": 604800}
_SECONDS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
NS = 10**9


def parse_duration(text: str) -> float:
    """Seconds in `30s`, `1h30m`, `2 days`, or a bare number of seconds."""
    lower = text.lower().strip()
    if re.fullmatch(r"\d+(\.\d+)?", lower):
        return float(lower)
    spans = [(float(n), _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s"))) for n, unit in _SPAN.findall(lower)]
    if not spans or _SPAN.sub("", lower) or not all(scale for _, scale in spans):
        raise ConfigError(f"{text!r} is not a duration such as 30s, 10m, 1h30m or 2d")
    return sum(count * (scale or 0) for count, scale in spans)


def parse_size(text: str) -> int:
    """Bytes in `256MB`, `1.5GiB`, or a bare number of bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", text.lower().strip())
    if not match:
        raise ConfigError(f"{text!r} is not a size such as 256MB or 2GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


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


def parse_time(text: str, now_ns: int, after_ns: int | None = None) -> int:
    """A local time. One without a date is the latest such time by `now_ns`, or the first after `after_ns`."""
    text = text.strip()
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return int(float(text) * NS)
    try:
        return to_ns(datetime.fromisoformat(text)) or 0
    except (ValueError, OverflowError):
        pass
    now = datetime.fromtimestamp(now_ns / NS)
    if (clock := _time_of_day(text)) is not None:
        base = now if after_ns is None else datetime.fromtimestamp(after_ns / NS)
        moment = base.replace(hour=0, minute=0, second=0, microsecond=0) + clock
        if after_ns is None and moment > base:
            moment -= timedelta(days=1)
        elif after_ns is not None and moment <= base:
            moment += timedelta(days=1)
        return to_ns(moment) or 0
    date = re.search(r"(?<![\d/.:-])(\d\d?)[/.-](\d\d?)[/.-]\d{2,4}\b", text)
    if text.isdigit() or (date and int(date[1]) != int(date[2]) and max(int(date[1]), int(date[2])) <= 12):
        raise ConfigError(f"the time {text!r} could be read in several ways; write it like 2026-03-01 14:30")
    import dateparser

    # The parser would give a bare day the current time of day.
    day = re.fullmatch("today|yesterday", text.lower())
    base = now.replace(hour=0, minute=0, second=0, microsecond=0) if day else now
    parsed = dateparser.parse(text, languages=["en"], settings={"RELATIVE_BASE": base, "PREFER_DATES_FROM": "past"})
    if parsed is None:
        raise ConfigError(f"{text!r} is not a time such as 14:30, 2am, 'yesterday 22:00' or 2026-03-01T14:30")
    return to_ns(parsed) or 0


def _time_of_day(text: str) -> timedelta | None:
    text = {"noon": "12pm", "midnight": "12am"}.get(text.lower(), text.lower())
    match = re.fullmatch(r"(\d\d?)(?:[:.](\d\d))?(?::(\d\d))?\s*(?:([ap])\.?m\.?)?", text)
    if not match or not (match[2] or match[4]):
        return None
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    if hour > (12 if match[4] else 23) or minute > 59 or second > 59:
        raise ConfigError(f"{text!r} is not a time of day")
    if match[4]:
        hour = hour % 12 + 12 * (match[4] == "p")
    return timedelta(hours=hour, minutes=minute, seconds=second)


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
    return start, end
