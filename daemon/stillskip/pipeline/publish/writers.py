"""One thread for each Redis node, which sends the commands of all its cameras as one pipeline.

A node that is dead or frozen therefore holds up only its own cameras.
"""

import threading
import time
from typing import Any, Protocol

from stillskip.coord import Command, Connection
from stillskip.errors import StillskipError
from stillskip.runtime import log, start_thread

_PIPELINE_BYTES = 16 * 2**20
_POLL_S = 0.1  # for renewals and retries, which nothing announces
_UNKNOWN = ""  # the node of every key until a Cluster has been asked, and always without one


class CommandSource(Protocol):
    """A series of commands about one key. One writer at a time calls it."""

    key: str
    ended: threading.Event

    def due(self, now_s: float) -> bool: ...

    def command(self) -> Command | None: ...

    def settle(self, reply: Any) -> None:
        """`reply` may be a `StillskipError`, also without a command before it."""


class Writers:
    """The threads that write to Redis, one for each of its nodes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._nodes: dict[CommandSource, str] = {}  # those that were served longest ago come first
        self._wakeups: dict[str, threading.Event] = {}
        self._lock = threading.Lock()
        self._stopped = False

    def add(self, source: CommandSource, node: str = _UNKNOWN) -> None:
        with self._lock:
            self._nodes[source] = node
            if node not in self._wakeups:
                self._wakeups[node] = threading.Event()
                start_thread(f"publish {node}", self._run, node)
            self._wakeups[node].set()

    def wake(self, source: CommandSource) -> None:
        with self._lock:
            if (node := self._nodes.get(source)) is not None:
                self._wakeups[node].set()

    def stop(self) -> None:
        self._stopped = True

    def _run(self, node: str) -> None:
        wakeup = self._wakeups[node]
        while not self._stopped:
            wakeup.clear()
            with self._lock:
                own = [source for source, at in self._nodes.items() if at == node]
                if not own:
                    del self._wakeups[node]
                    return
            now_s = time.monotonic()
            if due := [source for source in own if source.due(now_s)]:
                self._serve(node, due)
            else:
                wakeup.wait(_POLL_S)

    def _serve(self, node: str, due: list[CommandSource]) -> None:
        commands: dict[CommandSource, Command] = {}
        served, size = [], 0
        for source in due:
            try:
                if (home := self._connection.node_of(source.key)) != node:
                    self.add(source, home)
                    continue
            except StillskipError as error:  # the Cluster cannot be asked, which is as true for the others
                for each in due[due.index(source) :]:
                    each.settle(error)
                    served.append(each)
                break
            served.append(source)
            if command := self._command(source):
                commands[source] = command
                size += sum(len(part) for part in command if isinstance(part, bytes | memoryview))
            if size > _PIPELINE_BYTES:
                break
        for source, reply in zip(commands, self._send(node, list(commands.values())), strict=True):
            self._settle(source, reply)
        with self._lock:
            for source in served:
                del self._nodes[source]
                if not source.ended.is_set():
                    self._nodes[source] = node

    def _command(self, source: CommandSource) -> Command | None:
        try:
            return source.command()
        except Exception as error:
            source.settle(_unexpected(error))
            return None

    def _send(self, node: str, commands: list[Command]) -> list[Any]:
        try:
            return self._connection.pipeline(node, commands) if commands else []
        except Exception as error:
            return [_unexpected(error)] * len(commands)

    def _settle(self, source: CommandSource, reply: Any) -> None:
        try:
            source.settle(reply)
        except Exception as error:
            source.settle(_unexpected(error))


def _unexpected(error: Exception) -> StillskipError:
    """A surprise must not end the thread that many cameras share. It is reported, and tried again."""
    log.error("publishing failed unexpectedly", exc_info=error)
    return StillskipError(f"internal error: {type(error).__name__}")
