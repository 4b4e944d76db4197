"""Messages over a socket pair between two of our own processes. Neither sending nor receiving ever blocks."""

import pickle
import queue
import socket
from typing import Any, Generic, TypeVar

from stillskip.runtime import start_thread

Sent = TypeVar("Sent")
Received = TypeVar("Received")

_HEADER = 8
_FRAMES_AT_ONCE = 64
_CONGESTED = 128


class Closed(Exception):
    """The other process is gone."""


class Channel(Generic[Sent, Received]):
    """One end of a socket pair.

    Any thread may send. Messages that wait together travel as one frame: a length, and a pickled list.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        end.setblocking(True)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * 2**20)
        self._outgoing: queue.SimpleQueue[tuple[Sent, ...] | None] = queue.SimpleQueue()
        self._frame, self._filled, self._in_header = bytearray(_HEADER), 0, True
        self._closed = False
        self._writer = start_thread("channel", self._write)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def backlog(self) -> int:
        """Calls of `send` that have yet to be taken up."""
        return self._outgoing.qsize()

    @property
    def congested(self) -> bool:
        """The other process has stopped reading, so whatever can be done without should not be sent."""
        return self.backlog > _CONGESTED

    def send(self, *messages: Sent) -> None:
        """They must not be changed afterwards."""
        if messages and not self._closed:
            self._outgoing.put(messages)

    def _write(self) -> None:
        while not self._closed or not self._outgoing.empty():
            waiting = [self._outgoing.get() for _ in range(max(1, self.backlog))]
            body = pickle.dumps([message for each in waiting for message in each or ()], protocol=5)
            del waiting
            try:
                self._socket.sendall(len(body).to_bytes(_HEADER, "little") + body)
            except OSError:  # the receiving side reports that the other process is gone
                self._closed = True
            del body

    def receive(self) -> list[Received]:
        """What has arrived whole. Once all of that is handed out, a channel whose other end is gone raises `Closed`."""
        messages: list[Any] = []
        for _ in range(2 * _FRAMES_AT_ONCE):
            try:
                count = self._socket.recv_into(memoryview(self._frame)[self._filled :], 0, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except ConnectionError:
                count = 0
            if not count:
                if messages:
                    break
                raise Closed
            self._filled += count
            if self._filled < len(self._frame):
                continue
            if self._in_header:
                size = int.from_bytes(self._frame, "little")
            else:
                size = _HEADER
                messages += pickle.loads(self._frame)
            self._frame, self._filled, self._in_header = bytearray(size), 0, not self._in_header
        return messages

    def close(self, flush_s: float = 0) -> None:
        """What is not sent within `flush_s` is dropped."""
        self._closed = True
        self._outgoing.put(None)
        self._writer.join(flush_s)
        self._socket.shutdown(socket.SHUT_RDWR)
        self._writer.join()
        self._socket.close()
