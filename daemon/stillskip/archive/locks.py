"""Lets one process at a time write a part of an archive. The lock is in Redis, and ends soon after its holder."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from stillskip.coord.connection import Connection
from stillskip.coord.keys import key
from stillskip.errors import Conflict, RedisUnavailable
from stillskip.records.archive import archive_name

_HELD_MS = 20_000
# Arguments: the new holder, and the one that it may replace. Returns who holds it then.
_TAKE = f"""#!lua flags=allow-oom
local holder = redis.call('GET', KEYS[1]) or ''
if holder ~= ARGV[2] then return holder end
redis.call('SET', KEYS[1], ARGV[1], 'PX', {_HELD_MS})
return ARGV[1]
"""
_RELEASE = "#!lua flags=allow-oom\nif redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
TIDYING = "-tidying"  # no camera has this name


class Busy(Conflict):
    """Another process has the lock."""


def _process_table() -> str:
    """The same for the processes that can see each other."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")


def _has_died(holder: str) -> bool:
    table, _, rest = holder.partition(" ")
    return table == _process_table() and not psutil.pid_exists(int(rest.partition(" ")[0]))


@contextmanager
def locked(connection: Connection, location: str, subject: str, wait_s: float = 0) -> Iterator[Callable[[], None]]:
    """Gives a check to make just before each write, for a process that was frozen meanwhile. Both raise `Busy`."""
    name, own = (
        [key(subject, f"archiving:{archive_name(location)}")],
        f"{_process_table()} {os.getpid()} {uuid.uuid4()}",
    )

    def take(replaced: str) -> str:
        return str(connection.run(_TAKE, name, [own, replaced]).decode())

    def check() -> None:
        if take(own) != own:
            raise Busy("another archiver has taken over; try again")

    def renew() -> None:
        while not done.wait(_HELD_MS / 4000):
            with suppress(RedisUnavailable):
                take(own)

    deadline = time.monotonic() + wait_s
    while (holder := take("")) != own and not (_has_died(holder) and take(holder) == own):
        if time.monotonic() >= deadline:
            raise Busy("an archiver is working on it; try again")
        time.sleep(0.1)
    done = threading.Event()
    threading.Thread(target=renew, name="lock", daemon=True).start()
    try:
        yield check
    finally:
        done.set()
        with suppress(RedisUnavailable):
            connection.run(_RELEASE, name, [own])
