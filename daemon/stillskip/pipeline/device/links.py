"""The device's connections: to the node, and to each ingest process."""

import selectors
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field

from stillskip.pipeline.messages.channel import Channel, Closed
from stillskip.pipeline.messages.device import Clip, DeviceToNode, FreeRows, Glimpse, NodeToDevice, RowsTaken
from stillskip.pipeline.messages.rows import RowSender
from stillskip.pipeline.messages.shared import SharedMemory
from stillskip.pipeline.messages.steps import DeviceToIngest, IngestToDevice

NodeChannel = Channel[DeviceToNode, NodeToDevice]
_NODE_BACKLOG = 16  # sends


@dataclass(eq=False)
class Link:
    """To one ingest process. Its memory stays readable after that process is gone."""

    number: int
    channel: Channel[DeviceToIngest, IngestToDevice]
    memory: SharedMemory
    replies: list[DeviceToIngest] = field(default_factory=list)  # until the next `flush`


@dataclass(frozen=True)
class Broken:
    """Stands last among the messages of a link whose process is gone."""


class Links:
    """The device's end of all its connections."""

    def __init__(self, node: NodeChannel, door: int, row_memory: int) -> None:
        """Both are descriptors. Through `door` the node passes each new link's number, socket and memory."""
        self.node, self._door = node, socket.socket(fileno=door)
        self.rows = RowSender(SharedMemory(row_memory))
        self.for_node: list[DeviceToNode] = []  # until the next `flush`
        self._links: list[Link] = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(node, selectors.EVENT_READ)
        self._selector.register(self._door, selectors.EVENT_READ)

    @property
    def congested(self) -> bool:
        """The node is behind, so nothing more should be made for it. Go on receiving, which is what ends that."""
        return self.rows.congested or self.node.backlog > _NODE_BACKLOG

    def wait(self, timeout_s: float) -> bool:
        """Whether there is something to receive."""
        return bool(self._selector.select(timeout_s))

    def receive(self) -> Iterator[tuple[Link, IngestToDevice | Broken] | tuple[None, NodeToDevice]]:
        for key, _ in self._selector.select(0):
            if key.fileobj is self._door:
                self._admit()
            elif key.fileobj is self.node:
                for message in self.node.receive():
                    if isinstance(message, RowsTaken | FreeRows):
                        self.rows.receive(message)
                    else:
                        yield None, message
            else:
                yield from ((key.data, message) for message in self._read(key.data))

    def _admit(self) -> None:
        number, descriptors, _, _ = socket.recv_fds(self._door, 32, 2)
        if not number:
            raise Closed
        link = Link(int(number), Channel(socket.socket(fileno=descriptors[0])), SharedMemory(descriptors[1]))
        self._links.append(link)
        self._selector.register(link.channel, selectors.EVENT_READ, link)

    def _read(self, link: Link) -> list[IngestToDevice] | list[Broken]:
        try:
            return link.channel.receive()
        except Closed:
            self._selector.unregister(link.channel)
            self._links.remove(link)
            link.channel.close()
            return [Broken()]

    def flush(self) -> None:
        """One send to each process, however many cameras it concerns."""
        for link in self._links:
            link.channel.send(*link.replies)
            link.replies.clear()
        self.node.send(*(self.rows.share(each) if isinstance(each, Clip | Glimpse) else each for each in self.for_node))
        self.for_node.clear()
