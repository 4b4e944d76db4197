"""A record or event on its way to Redis, and its form in the spool."""

from dataclasses import dataclass

import msgpack
from blake3 import blake3

from stillskip.records.codec import Fields

_MAGIC = b"stillskip spool 1\n"


@dataclass(frozen=True)
class SpoolMessage:
    """A record or an event.

    `run` and `serial` number a camera's messages without holes. That is all that a retry or a gap needs.
    """

    run: str
    serial: int
    time_ns: int
    epoch: int  # with `seq`: this clip, or for an event the next one
    seq: int
    fields: Fields
    final: bool = False  # the run ended in order here

    @property
    def is_record(self) -> bool:
        return b"meta" in self.fields

    @property
    def size(self) -> int:
        return sum(map(len, self.fields.values()))

    def dump(self) -> bytes:
        body = msgpack.packb(vars(self))
        return _MAGIC + blake3(body).digest() + body

    @classmethod
    def parse(cls, data: bytes) -> "SpoolMessage":
        digest, body = data[len(_MAGIC) :][:32], data[len(_MAGIC) + 32 :]
        if not data.startswith(_MAGIC) or blake3(body).digest() != digest:
            raise ValueError("the spool file is damaged")
        try:
            return cls(**msgpack.unpackb(body))
        except TypeError:
            raise ValueError("the spool file is of another version") from None
