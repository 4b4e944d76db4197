"""The ids of entries in Redis streams: milliseconds, a dash, and a serial number."""

from stillskip.errors import ConfigError

Id = tuple[int, int]


def parse_id(entry: str | bytes) -> Id:
    text = entry.decode() if isinstance(entry, bytes) else entry
    milliseconds, _, serial = text.partition("-")
    if not (milliseconds + serial).isascii() or not milliseconds.isdigit() or not (serial or "0").isdigit():
        raise ConfigError(f"{text[:40]!r} is not a stream id such as 1700000000000-0")
    return int(milliseconds), int(serial or 0)


def bound(text: str, end: bool) -> Id:
    """The first or the last id that one end of a range includes."""
    if text in ("-", "+"):
        return (2**64, 0) if text == "+" else (0, 0)
    milliseconds, serial = parse_id(text.lstrip("("))
    return milliseconds, 2**64 if end and "-" not in text else serial + text.startswith("(")


def next_id(time_ns: int, top: str) -> str:
    """The id for a record captured at `time_ns`. If the clock went back, ids hold still until it catches up."""
    milliseconds, serial = parse_id(top)
    return "{}-{}".format(*max((time_ns // 10**6, 0), (milliseconds, serial + 1)))


Entry = tuple[str, dict[bytes, bytes]]
"""An id, and the fields that `codec.decode` reads."""
