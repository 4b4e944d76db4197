"""When a recording began, from its name and its folders, as recorders write them. Pure logic."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path

_DATE = r"(?<!\d)(?P<year>20\d\d)\D?(?P<month>\d\d)\D?(?P<day>\d\d)"
_TIME = r"(?P<hour>\d\d)\D?(?P<minute>\d\d)\D?(?P<second>\d\d)"
_ZONE = r"(?:(?P<utc>Z|\s?(?:UTC|GMT))(?![a-z])(?P<offset>[+-]\d\d?(?:[.:]?[0-5]\d)?)?)?"
# Each is looked for at the end of the path, with the time zone that it is in unless it names one. None is local.
_LAYOUTS: list[tuple[str, tzinfo | None]] = [
    # Most recorders: ch1_20260301-220000.mp4
    (rf"{_DATE}[^\d/]{{0,4}}{_TIME}{_ZONE}[^/]*$", None),
    # UniFi Protect: Gate - 3-1-2026, 10.00.00pm.mp4
    (
        r"(?<!\d)(?P<month>\d\d?)-(?P<day>\d\d?)-(?P<year>20\d\d),[ _]?(?P<hour>\d\d?)[.:-](?P<minute>\d\d)[.:-]"
        rf"(?P<second>\d\d)(?:\s?(?P<half>[ap])m)?{_ZONE}[^/]*$",
        None,
    ),
    # Frigate: 2026-03-01/22/gate/00.00.mp4
    (rf"{_DATE}/(?P<hour>\d\d)/[^/]+/(?P<minute>\d\d)\.(?P<second>\d\d)\.\w+$", UTC),
    # Dahua: 2026-03-01/001/dav/22/22.00.00-22.05.00[M][0@0][0].dav
    (rf"{_DATE}(?:/[^/]+){{0,3}}/{_TIME}(?!\d)[^/]*$", None),
    # A folder for each hour or minute: 2026/03/01/22/00.00.mp4
    (rf"{_DATE}\D{{0,2}}{_TIME}(?!\d)(?:[^/]*/)?[^/]*$", None),
]
# Tapo and UniFi Video: 1772402400-1772402700.mp4, in seconds or milliseconds since 1970. These are from 2014 to 2033.
_EPOCH = re.compile(r"(?<![^\W_])(1[4-9]\d{8})(\d{3})?(?![^\W_])")


def _zone(parts: dict[str, str], otherwise: tzinfo | None) -> tzinfo | None:
    if offset := re.fullmatch(r"([+-])(\d\d??)[.:]?(\d\d)?", parts.get("offset") or ""):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(size if offset[1] == "+" else -size)
    return UTC if parts.get("utc") else otherwise


def _moment(parts: dict[str, str], zone: tzinfo | None) -> datetime:
    year, month, day, hour, minute, second = (
        int(parts[name]) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if half := parts.get("half"):
        hour = hour % 12 + 12 * (half.lower() == "p")
    return datetime(year, month, day, hour, minute, second, tzinfo=_zone(parts, zone)).astimezone(UTC)


def named_time(path: Path) -> datetime | None:
    """In UTC. None if the path gives no time."""
    if epoch := _EPOCH.search(path.name):
        return datetime.fromtimestamp(int(epoch[1]) + int(epoch[2] or 0) / 1000, UTC)
    for pattern, zone in _LAYOUTS:
        if match := re.search(pattern, "/".join(path.absolute().parts[-7:]), re.IGNORECASE):
            with suppress(ValueError):  # digits that only look like a date
                return _moment(match.groupdict(), zone)
    return None
