"""A process of the supervisor's: how it is started, heard, watched and ended."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Generic

from stillskip.pipeline.messages import Channel, Closed
from stillskip.pipeline.messages.channel import Received, Sent
from stillskip.pipeline.messages.child import arguments
from stillskip.runtime.children import ChildProcess

TICK_S = 0.25
"""How often the supervisor checks on things. Silence is counted in ticks, so its own freeze blames nobody."""


class Child(ChildProcess, Generic[Sent, Received]):
    """The device process or an ingest process, with the channel to it."""

    def __init__(
        self,
        module: str,
        descriptors: Sequence[int],
        on_message: Callable[[Received], None],
        environment: dict[str, str],
    ) -> None:
        ours, theirs = socket.socketpair()
        passed = [theirs.fileno(), *descriptors]
        with theirs:
            command = [sys.executable, "-P", "-m", module, *arguments(passed)]
            super().__init__(command, environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}, passed)
        self.heard = False
        self.silent_s = 0.0
        self._channel: Channel[Sent, Received] = Channel(ours)
        self._on_message = on_message
        self._hung_up = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._channel, self._read)

    def send(self, message: Sent) -> None:
        self._channel.send(message)

    def _read(self) -> None:
        try:
            messages = self._channel.receive()
        except Closed:
            asyncio.get_running_loop().remove_reader(self._channel)
            self._channel.close()
            self._hung_up.set()
            return
        self.heard, self.silent_s = True, 0.0
        for message in messages:
            self._on_message(message)

    @property
    def alive(self) -> bool:
        return not self._killed_because and not self._hung_up.is_set()

    async def gone(self) -> str:
        """Returns what became of it, once all that it sent has been handled."""
        await self._hung_up.wait()
        self._process.kill()
        return await self.ended(poll_s=0.01)
