"""One camera's queue of messages for Redis.

A message starts in memory, and a healthy Redis takes it from there. One that has to wait is moved to a
file, so the disk is written only during an outage. The folder is locked while it is in use.
"""

import contextlib
import errno
import os
import re
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from stillskip.errors import CameraTaken
from stillskip.pipeline.publish.cursor import Cursor
from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.runtime import lock_file, log

GRACE_S = 0.25  # in memory, before a message counts as waiting
_MEMORY_BYTES = 64 * 10**6  # of waiting messages, when the disk takes none
_EVENTS_SPARED = 2000  # they are small, and say what became of the time in which records are missing
_EVENT_BYTES = 4096  # no event's file is larger
_LOCK, _RECEIPT = "lock", "receipt"


@dataclass(eq=False)
class Spooled:
    """One message in the spool, in memory or on disk."""

    number: int
    size: int
    queued_at: float = 0
    frames: int = 0
    message: SpoolMessage | None = None  # None once it is on disk
    is_record: bool = True


def _left(folder: Path) -> list[Spooled]:
    """By an earlier run, oldest first."""
    entries = []
    for path in sorted(folder.iterdir()):
        if re.fullmatch(r"[0-9]{16}\.msg", path.name) and path.is_file():
            entries.append(entry := Spooled(int(path.stem), path.stat().st_size))
            with contextlib.suppress(OSError, ValueError):  # reported when its turn comes
                entry.is_record = entry.size > _EVENT_BYTES or SpoolMessage.parse(path.read_bytes()).is_record
        elif re.fullmatch(r"[0-9]+\.tmp", path.name):
            _unlink(path)
        elif path.name not in (_LOCK, _RECEIPT):
            log.warning("a file in the spool is not one of its own, and is skipped", file=str(path))
    return entries


def _unlink(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        log.warning("cannot remove a spool file", error=str(error))


def _most_expendable(entries: Sequence[Spooled]) -> Spooled:
    return next((entry for entry in entries if entry.is_record), entries[0])


class Spool:
    """One camera's queue of messages, in memory and in a folder."""

    def __init__(self, folder: Path, on_drop: Callable[[Spooled], None]) -> None:
        self._folder, self._on_drop = folder, on_drop
        if (locked := lock_file(folder / _LOCK)) is None:
            raise CameraTaken(f"camera {folder.name} is already published by another daemon on this machine")
        self._lock_file = locked
        # The same after a crash, so that a restarted daemon need not wait out its own lease.
        lock = os.fstat(self._lock_file.fileno())
        place = f"{folder.resolve()} {lock.st_ino} {lock.st_mtime_ns}"
        self.owner = f"{socket.gethostname()} {uuid.uuid5(uuid.NAMESPACE_URL, place).hex[:12]}"
        self._entries = deque(_left(folder))
        self._next = self._entries[-1].number + 1 if self._entries else 0
        self.bytes = sum(entry.size for entry in self._entries)
        self.unreadable = 0
        self._lock = threading.RLock()
        self._disk_error = 0

    def __len__(self) -> int:
        return len(self._entries)

    def receipt(self) -> Cursor:
        """The last cursor that `keep_receipt` was given, in any run."""
        try:
            return Cursor.parse((self._folder / _RECEIPT).read_bytes())
        except OSError:
            return Cursor()

    def keep_receipt(self, cursor: Cursor) -> None:
        with contextlib.suppress(OSError):  # a full disk is reported when it matters more
            (self._folder / _RECEIPT).write_text(cursor.dump())

    def _path(self, entry: Spooled) -> Path:
        return self._folder / f"{entry.number:016d}.msg"

    def _in_memory(self) -> list[Spooled]:
        """Entries go to disk oldest first, so those in memory are the newest."""
        with self._lock:
            count = next((n for n, entry in enumerate(reversed(self._entries)) if entry.message is None), len(self))
            return [self._entries[-n] for n in range(count, 0, -1)]

    def append(self, message: SpoolMessage, frames: int, may_drop: bool) -> None:
        with self._lock:
            waiting = [entry for entry in self._in_memory() if time.monotonic() - entry.queued_at > GRACE_S]
            if may_drop and sum(entry.size + 1000 for entry in waiting) > _MEMORY_BYTES:
                self._drop(_most_expendable(waiting))
            self._entries.append(
                Spooled(self._next, message.size, time.monotonic(), frames, message, message.is_record)
            )
            self._next += 1
            self.bytes += message.size

    def head(self) -> tuple[Spooled, SpoolMessage] | None:
        while True:
            with self._lock:
                if not self._entries:
                    return None
                entry = self._entries[0]
            path = self._path(entry)
            try:
                return entry, entry.message or SpoolMessage.parse(path.read_bytes())
            except (OSError, ValueError) as error:
                if self._drop(entry):
                    self.unreadable += 1
                    problem = getattr(error, "strerror", None) or str(error)
                    log.error("a spool file is unreadable; it will show as a gap", file=str(path), error=problem)

    def remove(self, entry: Spooled) -> bool:
        with self._lock:
            if entry not in self._entries:
                return False
            self._entries.remove(entry)
            self.bytes -= entry.size
        if entry.message is None:
            _unlink(self._path(entry))
        return True

    def _drop(self, entry: Spooled) -> bool:
        if removed := self.remove(entry):
            self._on_drop(entry)
        return removed

    def drop_oldest(self, from_disk: bool = False) -> bool:
        """Spares events, the newest message, which is what will reveal the gap, and those that are not waiting yet."""
        with self._lock:
            if len(self) < 2:
                return False
            entry = _most_expendable(list(islice(self._entries, min(len(self) - 1, _EVENTS_SPARED))))
            spared = not entry.is_record and len(self) <= _EVENTS_SPARED
            if spared or time.monotonic() - entry.queued_at < GRACE_S or (from_disk and entry.message):
                return False
            return self._drop(entry)

    def persist(self, older_than_s: float, may_drop: bool) -> bool:
        """Moves waiting messages to disk. False if the disk would not take them."""
        for entry in self._in_memory():
            if time.monotonic() - entry.queued_at < older_than_s:
                break
            while error := self._write(entry):
                if error != self._disk_error:
                    self._disk_error = error
                    log.error("the spool cannot write", folder=str(self._folder), error=os.strerror(error))
                if not (may_drop and error in (errno.ENOSPC, errno.EDQUOT) and self.drop_oldest(from_disk=True)):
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
            _unlink(draft)
        return 0

    def close(self) -> None:
        self._lock_file.close()
