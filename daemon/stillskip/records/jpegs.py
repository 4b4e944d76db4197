"""The pictures that are kept for people."""

from dataclasses import dataclass

from stillskip.units import NS

REFRESH_S = 600  # a camera that keeps pictures takes one at least this often
CURRENT_NS = (REFRESH_S + 60) * NS


@dataclass(frozen=True)
class Jpeg:
    """A stored picture, with its capture time."""

    time_ns: int  # that of its step
    data: bytes

    def is_current(self, time_ns: int) -> bool:
        """If no later one was taken by then."""
        return 0 <= time_ns - self.time_ns <= CURRENT_NS

    def fields(self) -> dict[bytes, bytes]:
        return {b"v": b"1", b"time_ns": str(self.time_ns).encode(), b"jpeg": self.data}

    @classmethod
    def parse(cls, fields: dict[bytes, bytes]) -> "Jpeg | None":
        time_ns = fields.get(b"time_ns", b"")
        known = fields.get(b"v") == b"1" and time_ns.isdigit() and len(time_ns) < 20 and b"jpeg" in fields
        return cls(int(time_ns), fields[b"jpeg"]) if known else None
