"""How much of its disk an archive may take. Redis, the spool and the system may be on the same one."""

import shutil
from dataclasses import dataclass
from typing import Self

from stillskip.coord import Connection
from stillskip.records.archive.files import Files, storage


def redis_headroom(connection: Connection) -> int:
    """The bytes that a Redis on this machine may yet need of the disk. One that cannot save stops taking writes.

    It writes a new copy of its data before it deletes the old. By then a journal has grown to twice that size.
    """
    if not connection.is_local:
        return 0
    with connection.use() as client:
        about = client.info()
    data_bytes = int(about["used_memory_dataset"])
    return max(data_bytes, 3 * data_bytes - about["aof_current_size"]) if about["aof_enabled"] else data_bytes


@dataclass(frozen=True)
class Room:
    """The size of an archive's disk, and what is free of it."""

    total_bytes: int
    free_bytes: int
    redis_bytes: int = 0  # as `redis_headroom` gives them

    @classmethod
    def of(cls, files: Files, redis_bytes: int = 0) -> Self | None:
        """None on S3."""
        if not files.local:
            return None
        with storage(files.location):
            disk = shutil.disk_usage(files.location)
        return cls(disk.total, disk.free, redis_bytes)

    @property
    def reserve_bytes(self) -> float:
        """What it always leaves free: a quarter of a small disk, 2 GB of a middling one, and 2% of a large one."""
        return max(min(self.total_bytes / 4, 2e9), self.total_bytes / 50)

    @property
    def _spare_bytes(self) -> float:
        """Redis may be on another disk, so it is never given more than half of this one."""
        return self.free_bytes - self.reserve_bytes - min(self.redis_bytes, self.total_bytes / 2)

    @property
    def is_short(self) -> bool:
        return self._spare_bytes < 0

    @property
    def is_full(self) -> bool:
        """Too full to be written to."""
        return self.free_bytes < self.reserve_bytes / 4

    def most_bytes(self, held_bytes: int) -> int:
        """It keeps a little even when something else has filled the disk, which deleting that would not mend."""
        return round(max(held_bytes + self._spare_bytes, self.reserve_bytes / 2))
