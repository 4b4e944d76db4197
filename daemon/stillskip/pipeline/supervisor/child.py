"""A process of the node's: how it is started, heard, watched and ended."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Generic

import psutil

from stillskip.pipeline.messages.channel import Channel, Closed, Received, Sent
from stillskip.pipeline.messages.child import arguments

TICK_S = 0.25
"""How often the node checks on things. Silence is counted in ticks, so a node that was itself frozen blames nobody."""


class Child(Generic[Sent, Received]):
    """Start it on the main thread: it dies with the thread that started it."""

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
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments(passed)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                process_group=0,  # so that Ctrl-C reaches only the node
            )
        self.pid = self._process.pid
        self._stats = psutil.Process(self.pid)
        self.heard = False
        self.silent_s = 0.0
        self._channel: Channel[Sent, Received] = Channel(ours)
        self._on_message = on_message
        self._verdict = ""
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
        return not self._verdict and not self._hung_up.is_set()

    def cpu_s(self) -> float:
        try:
            return sum(self._stats.cpu_times()[:2])
        except psutil.Error:
            return 0.0

    def resident_bytes(self) -> int:
        try:
            return self._stats.memory_info().rss
        except psutil.Error:
            return 0

    def kill(self, verdict: str = "was ended") -> None:
        self._verdict = self._verdict or verdict
        self._process.kill()

    async def gone(self) -> str:
        """Returns what became of it, once all that it sent has been handled."""
        await self._hung_up.wait()
        self._process.kill()
        while (code := self._process.poll()) is None:  # noqa: ASYNC110 (it has only to be torn down)
            await asyncio.sleep(0.01)
        return self._verdict or (
            f"crashed ({signal.Signals(-code).name})" if code < 0 else f"exited with status {code}"
        )
