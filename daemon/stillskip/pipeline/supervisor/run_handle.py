"""The supervisor's handle on one run of a camera."""

import asyncio
import itertools
from dataclasses import dataclass
from typing import Any, Protocol

from stillskip.errors import StillskipError
from stillskip.pipeline import messages
from stillskip.pipeline.supervisor.child import Child
from stillskip.pipeline.usage import Usage

_FromIngest = (
    messages.StateChange | messages.SessionOver | messages.Progress | messages.PictureKept | messages.VideoPart
)
RunMessage = _FromIngest | messages.Clip | messages.EarlyFrame | messages.Announce | messages.GaveUp | Usage
IngestChild = Child[messages.SupervisorToIngest, messages.IngestToSupervisor]
DeviceChild = Child[messages.SupervisorToDevice, messages.DeviceToSupervisor]

_REPLY_S = 10.0
_request_numbers = itertools.count()


class Owner(Protocol):
    """Whoever receives a run's messages."""

    def receive(self, run: "RunHandle", message: RunMessage) -> None: ...


@dataclass(frozen=True)
class Crash:
    """Why a run broke off, and what follows from that."""

    reason: str
    delay_s: float = 0  # before the camera is started again
    isolated: bool = False
    count: int = 0  # of recent crashes that it is suspected of


class RunHandle:
    """The supervisor's end of one run: it sends orders to both processes, and collects their replies."""

    def __init__(
        self, number: int, camera: str, owner: Owner, model: messages.Loaded, ingest: IngestChild, device: DeviceChild
    ) -> None:
        self.number, self.camera, self.model, self.ingest = number, camera, model, ingest
        self.gpu: int | None = None  # that it may decode on
        self._owner, self._device = owner, device
        self.over: asyncio.Future[Crash | messages.ChangeDecoder | None] = asyncio.get_running_loop().create_future()
        self._change: messages.ChangeDecoder | None = None
        self._awaited: set[type] = {messages.SourceOver, messages.End}  # the last word of each process
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._held = self.watched = self._on_device = self.standing_by = self.pictures = self.buffered = False

    def receive(
        self, message: RunMessage | messages.ChangeDecoder | messages.SourceOver | messages.End | messages.Reply
    ) -> None:
        if self.over.done():
            return
        self._on_device |= isinstance(message, messages.Announce)  # a run's first event comes before its first step
        if isinstance(message, messages.Reply):
            if (reply := self._replies.get(message.number)) and not reply.done():
                reply.set_result(message.body)
        elif isinstance(message, messages.ChangeDecoder):
            self._change = message
        elif isinstance(message, messages.SourceOver | messages.End):
            self._awaited.discard(type(message))
            if not self._awaited:
                self.end(None)
        else:
            self._owner.receive(self, message)

    def end(self, crash: Crash | None) -> None:
        """Whatever still comes for it is passed over."""
        if not self.over.done():
            self.over.set_result(crash or self._change)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)

    def stop(self, reason: str) -> None:
        self.ingest.send(messages.Stop(self.number, reason))

    def discard(self) -> None:
        self.ingest.send(messages.Discard(self.number))
        self._device.send(messages.Discard(self.number))

    def steer(self, held: bool, keep_pictures: bool, buffered: bool) -> None:
        if (held, keep_pictures, buffered) != (self._held, self.pictures, self.buffered):
            self._held, self.pictures, self.buffered = held, keep_pictures, buffered
            self.ingest.send(messages.Steer(self.number, held, keep_pictures, buffered))

    def stand_by(self, until_ns: int | None) -> None:
        """None for as long as another daemon has the camera, and then how far that one got."""
        if (until_ns is None) != self.standing_by:
            self.standing_by = until_ns is None
            self.ingest.send(messages.StandBy(self.number, until_ns))

    def watch(self, watched: bool) -> None:
        if watched != self.watched and self._on_device:
            self.watched = watched
            self._device.send(messages.Watched(self.number, watched))

    def forget_base(self) -> None:
        self._device.send(messages.ForgetBase(self.number))

    async def ask(self, body: messages.Retune | messages.Snapshot | messages.Offer | messages.HangUp) -> Any:
        """None if the run is over first."""
        if self.over.done():
            return None
        number = next(_request_numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        self.ingest.send(messages.Request(self.number, number, body))
        try:
            reply = await asyncio.wait_for(self._replies[number], _REPLY_S)
        except TimeoutError:
            raise StillskipError(f"the ingest process of camera {self.camera} does not answer") from None
        finally:
            del self._replies[number]
        if isinstance(reply, StillskipError):
            raise reply
        return reply
