"""The device's connections: to the supervisor, and to each ingest process."""

import selectors
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field

from stillskip.pipeline import messages
from stillskip.pipeline.messages.rows import RowSender
from stillskip.pipeline.messages.shared import SharedMemory

SupervisorChannel = messages.Channel[messages.DeviceToSupervisor, messages.SupervisorToDevice]
_SUPERVISOR_BACKLOG = 16  # sends


@dataclass(eq=False)
class Link:
    """The connection to one ingest process. Its memory stays readable after that process is gone."""

    number: int
    channel: messages.Channel[messages.DeviceToIngest, messages.IngestToDevice]
    memory: SharedMemory
    replies: list[messages.DeviceToIngest] = field(default_factory=list)  # until the next `flush`


@dataclass(frozen=True)
class Broken:
    """The last message of a link whose process is gone."""


class Links:
    """The device's end of all its connections."""

    def __init__(self, supervisor: SupervisorChannel, control_socket: int, row_memory: int) -> None:
        """Both are descriptors. Each new link's number, socket and memory come through `control_socket`."""
        self.supervisor, self._control_socket = supervisor, socket.socket(fileno=control_socket)
        self.rows = RowSender(SharedMemory(row_memory))
        self.for_supervisor: list[messages.DeviceToSupervisor] = []  # until the next `flush`
        self._links: list[Link] = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(supervisor, selectors.EVENT_READ)
        self._selector.register(self._control_socket, selectors.EVENT_READ)

    @property
    def congested(self) -> bool:
        """The supervisor is behind, so nothing more should be made for it. Go on receiving, which is what ends that."""
        return self.rows.congested or self.supervisor.backlog > _SUPERVISOR_BACKLOG

    def wait(self, timeout_s: float) -> bool:
        """Whether there is something to receive."""
        return bool(self._selector.select(timeout_s))

    def receive(
        self,
    ) -> Iterator[tuple[Link, messages.IngestToDevice | Broken] | tuple[None, messages.SupervisorToDevice]]:
        for key, _ in self._selector.select(0):
            if key.fileobj is self._control_socket:
                self._admit()
            elif key.fileobj is self.supervisor:
                for message in self.supervisor.receive():
                    if isinstance(message, messages.RowsTaken | messages.FreeRows):
                        self.rows.receive(message)
                    else:
                        yield None, message
            else:
                yield from ((key.data, message) for message in self._read(key.data))

    def _admit(self) -> None:
        number, descriptors, _, _ = socket.recv_fds(self._control_socket, 32, 2)
        if not number:
            raise messages.Closed
        link = Link(int(number), messages.Channel(socket.socket(fileno=descriptors[0])), SharedMemory(descriptors[1]))
        self._links.append(link)
        self._selector.register(link.channel, selectors.EVENT_READ, link)

    def _read(self, link: Link) -> list[messages.IngestToDevice] | list[Broken]:
        try:
            return link.channel.receive()
        except messages.Closed:
            self._selector.unregister(link.channel)
            self._links.remove(link)
            link.channel.close()
            return [Broken()]

    def flush(self) -> None:
        """One send to each process, however many cameras it concerns."""
        for link in self._links:
            link.channel.send(*link.replies)
            link.replies.clear()
        self.supervisor.send(
            *(
                self.rows.share(each) if isinstance(each, messages.Clip | messages.EarlyFrame) else each
                for each in self.for_supervisor
            )
        )
        self.for_supervisor.clear()
