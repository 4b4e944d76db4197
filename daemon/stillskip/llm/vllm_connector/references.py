"""How a request names a record to the connector, and how a server says that it has one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from stillskip import limits
from stillskip.errors import RecordError
from stillskip.records import Record, RedisStore
from stillskip.records.codec import decode, decode_early_frame
from stillskip.records.frames import single_frame

ANNOUNCEMENT = "stillskip"
"""The key in every reply's `ec_transfer_params`. Its table has `VERSION`, and the server's pruning `ratio`."""
VERSION = 1
# vLLM 0.36 puts `uuid:` before it.
_FORM = re.compile(r"(?:uuid:)?stillskip/([^/]+)/(\d{1,20}-\d{1,20})/([0-9a-f]{64})")


@dataclass(frozen=True)
class Reference:
    """A record, an early frame, or one step of either. The hash says which, and is what vLLM's caches go by."""

    camera: str
    entry: str
    hash: str

    @classmethod
    def to(cls, record: Record) -> Self:
        return cls(record.camera, record.id, record.hash)

    @classmethod
    def parse(cls, identifier: str) -> Self | None:
        match = _FORM.fullmatch(identifier)
        return cls(*match.groups()) if match and limits.is_name(match[1]) else None

    def __str__(self) -> str:
        return f"stillskip/{self.camera}/{self.entry}/{self.hash}"

    def _candidates(self, redis: RedisStore) -> Iterator[Record]:
        for stream, decoder in (("clips", decode), ("glimpses", decode_early_frame)):
            for entry in redis.entries(self.camera, self.entry, self.entry, stream):
                if not (record := decoder(*entry)).still:
                    yield record
                    yield from (single_frame(record, step) for step in range(record.grid[0]))

    def fetch(self, redis: RedisStore) -> Record:
        """Raises `RecordError` if it is gone or damaged."""
        if found := next((each for each in self._candidates(redis) if each.hash == self.hash), None):
            return found
        raise RecordError(f"Redis has no entry {self.entry} of camera {self.camera} with that hash")


def announced(reply: dict[str, Any]) -> dict[str, Any] | None:
    """What a server's connector says of itself in a reply, if it understands our references."""
    table = (reply.get("ec_transfer_params") or {}).get(ANNOUNCEMENT)
    return table if isinstance(table, dict) and table.get("version") == VERSION else None
