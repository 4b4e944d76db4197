"""One thread for each Redis node, which sends the commands of all its cameras as one pipeline.

A node that is dead or frozen therefore holds up only its own cameras.
"""

import threading
import time
from typing import Any, Protocol

import structlog

from stillskip.coord.connection import Command, Connection
from stillskip.errors import StillskipError
from stillskip.runtime.threads import start_thread

log = structlog.get_logger()

_PIPELINE_BYTES = 16 * 2**20
_POLL_S = 0.1  # for renewals and retries, which nothing announces
_UNKNOWN = ""  # the node of every key until a Cluster has been asked, and always without one


class Conversation(Protocol):
    """A series of commands about one key. One writer at a time calls it."""

    key: str
    ended: threading.Event

    def due(self, now_s: float) -> bool: ...

    def command(self) -> Command | None: ...

    def settle(self, reply: Any) -> None:
        """`reply` may be a `StillskipError`, also without a command before it."""


class Writers:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._nodes: dict[Conversation, str] = {}  # those that were served longest ago come first
        self._bells: dict[str, threading.Event] = {}
        self._lock = threading.Lock()
        self._stopped = False

    def add(self, conversation: Conversation, node: str = _UNKNOWN) -> None:
        with self._lock:
            self._nodes[conversation] = node
            if node not in self._bells:
                self._bells[node] = threading.Event()
                start_thread(f"publish {node}", self._run, node)
            self._bells[node].set()

    def wake(self, conversation: Conversation) -> None:
        with self._lock:
            if (node := self._nodes.get(conversation)) is not None:
                self._bells[node].set()

    def stop(self) -> None:
        self._stopped = True

    def _run(self, node: str) -> None:
        bell = self._bells[node]
        while not self._stopped:
            bell.clear()
            with self._lock:
                own = [conversation for conversation, at in self._nodes.items() if at == node]
                if not own:
                    del self._bells[node]
                    return
            now_s = time.monotonic()
            if due := [conversation for conversation in own if conversation.due(now_s)]:
                self._serve(node, due)
            else:
                bell.wait(_POLL_S)

    def _serve(self, node: str, due: list[Conversation]) -> None:
        commands: dict[Conversation, Command] = {}
        served, size = [], 0
        for conversation in due:
            try:
                if (home := self._connection.node_of(conversation.key)) != node:
                    self.add(conversation, home)
                    continue
            except StillskipError as error:  # the Cluster cannot be asked, which is as true for the others
                for each in due[due.index(conversation) :]:
                    each.settle(error)
                    served.append(each)
                break
            served.append(conversation)
            if command := self._command(conversation):
                commands[conversation] = command
                size += sum(len(part) for part in command if isinstance(part, bytes | memoryview))
            if size > _PIPELINE_BYTES:
                break
        for conversation, reply in zip(commands, self._send(node, list(commands.values())), strict=True):
            self._settle(conversation, reply)
        with self._lock:
            for conversation in served:
                del self._nodes[conversation]
                if not conversation.ended.is_set():
                    self._nodes[conversation] = node

    def _command(self, conversation: Conversation) -> Command | None:
        try:
            return conversation.command()
        except Exception as error:
            conversation.settle(_unexpected(error))
            return None

    def _send(self, node: str, commands: list[Command]) -> list[Any]:
        try:
            return self._connection.pipeline(node, commands) if commands else []
        except Exception as error:
            return [_unexpected(error)] * len(commands)

    def _settle(self, conversation: Conversation, reply: Any) -> None:
        try:
            conversation.settle(reply)
        except Exception as error:
            conversation.settle(_unexpected(error))


def _unexpected(error: Exception) -> StillskipError:
    """A surprise must not end the thread that many cameras share. It is reported, and tried again."""
    log.error("publishing failed unexpectedly", exc_info=error)
    return StillskipError(f"internal error: {type(error).__name__}")
