"""One camera's queue of messages for Redis.

A message starts in memory, and a healthy Redis takes it from there. One that has to wait is moved to a
file, so the disk is written only during an outage. The folder is locked while it is in use.
"""

import errno
import fcntl
import os
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from stillskip.errors import CameraTaken, StillskipError
from stillskip.publish.message import Message

log = structlog.get_logger()

GRACE_S = 0.25  # in memory, before a message counts as waiting
_MEMORY_BYTES = 64 * 10**6  # of waiting messages, when the disk takes none


@dataclass(eq=False)
class Spooled:
    number: int
    size: int
    queued_at: float = 0
    frames: int = 0
    message: Message | None = None  # None once it is on disk


class Spool:
    def __init__(self, folder: Path, on_drop: Callable[[Spooled], None]) -> None:
        self._folder, self._on_drop = folder, on_drop
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock_file = (folder / "lock").open("a")
        except OSError as error:
            raise StillskipError(f"cannot use the spool folder {folder}: {error.strerror}; set state_dir") from None
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock_file.close()
            raise CameraTaken(f"camera {folder.name} is already published by another daemon on this machine") from None
        # The same after a crash, so that a restarted daemon need not wait out its own lease.
        lock = os.fstat(self._lock_file.fileno())
        place = f"{folder.resolve()} {lock.st_ino} {lock.st_mtime_ns}"
        self.owner = f"{socket.gethostname()} {uuid.uuid5(uuid.NAMESPACE_URL, place).hex[:12]}"
        files = sorted((int(path.stem), path.stat().st_size) for path in folder.glob("[0-9]*.msg"))
        self._entries = deque(Spooled(*file) for file in files)
        self._next = files[-1][0] + 1 if files else 0
        self.bytes = sum(size for _, size in files)
        self._lock = threading.RLock()
        self._disk_error = 0

    def __len__(self) -> int:
        return len(self._entries)

    def _path(self, entry: Spooled) -> Path:
        return self._folder / f"{entry.number:016d}.msg"

    def _in_memory(self) -> list[Spooled]:
        """Entries go to disk oldest first, so those in memory are the newest."""
        with self._lock:
            count = next((n for n, entry in enumerate(reversed(self._entries)) if entry.message is None), len(self))
            return [self._entries[-n] for n in range(count, 0, -1)]

    def append(self, message: Message, frames: int, may_drop: bool) -> None:
        with self._lock:
            waiting = [entry for entry in self._in_memory() if time.monotonic() - entry.queued_at > GRACE_S]
            if may_drop and sum(entry.size + 1000 for entry in waiting) > _MEMORY_BYTES:
                self._drop(waiting[0])
            self._entries.append(Spooled(self._next, message.size, time.monotonic(), frames, message))
            self._next += 1
            self.bytes += message.size

    def head(self) -> tuple[Spooled, Message] | None:
        while True:
            with self._lock:
                if not self._entries:
                    return None
                entry = self._entries[0]
            try:
                return entry, entry.message or Message.parse(self._path(entry).read_bytes())
            except (OSError, ValueError) as error:
                if self._drop(entry):
                    log.error("a spooled message is unreadable; it will show as a gap", error=str(error))

    def remove(self, entry: Spooled) -> bool:
        with self._lock:
            if entry not in self._entries:
                return False
            self._entries.remove(entry)
            self.bytes -= entry.size
        if entry.message is None:
            self._unlink(self._path(entry))
        return True

    @staticmethod
    def _unlink(path: Path) -> None:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot remove a spool file", error=str(error))

    def _drop(self, entry: Spooled) -> bool:
        if removed := self.remove(entry):
            self._on_drop(entry)
        return removed

    def drop_oldest(self) -> bool:
        """Spares the newest message, which is what will reveal the gap, and those that are not waiting yet."""
        with self._lock:
            if len(self) < 2 or time.monotonic() - self._entries[0].queued_at < GRACE_S:
                return False
            return self._drop(self._entries[0])

    def persist(self, older_than_s: float, may_drop: bool) -> bool:
        """Moves waiting messages to disk. False if the disk would not take them."""
        for entry in self._in_memory():
            if time.monotonic() - entry.queued_at < older_than_s:
                break
            while error := self._write(entry):
                if error != self._disk_error:
                    self._disk_error = error
                    log.error("the spool cannot write", folder=str(self._folder), error=os.strerror(error))
                with self._lock:
                    on_disk = bool(self._entries) and self._entries[0].message is None
                    if not (may_drop and on_disk and error in (errno.ENOSPC, errno.EDQUOT) and self.drop_oldest()):
                        return False
        return True

    def _write(self, entry: Spooled) -> int:
        """Returns an errno, or 0."""
        if (message := entry.message) is None:
            return 0
        draft = self._folder / f"{entry.number}.tmp"
        try:
            with draft.open("wb") as file:
                file.write(message.dump())
                file.flush()
                os.fsync(file.fileno())
            with self._lock:
                if entry in self._entries:  # else Redis took it meanwhile
                    draft.replace(self._path(entry))
                    entry.message = None
        except OSError as error:
            return error.errno or errno.EIO
        finally:
            self._unlink(draft)
        return 0

    def close(self) -> None:
        self._lock_file.close()
