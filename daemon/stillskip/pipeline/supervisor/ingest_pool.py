"""The ingest processes: which camera goes to which, and what follows when one crashes or hangs."""

import asyncio
import contextlib
import itertools
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from stillskip.pipeline.messages import ChangeDecoder, Heartbeat, IngestToSupervisor, shared
from stillskip.pipeline.supervisor.child import TICK_S, Child
from stillskip.pipeline.supervisor.decoder_budget import DecoderUse, choose_decoder
from stillskip.pipeline.supervisor.isolation import MAX_GROUPS, SHARED, Isolation
from stillskip.pipeline.supervisor.run_handle import Crash, IngestChild, RunHandle
from stillskip.runtime import child_environment, log
from stillskip.runtime.machine import usable_cores

_SILENT_S, _STARTING_S = 10.0, 60.0
_IDLE_S = 30.0  # then a process without cameras is ended, and with it any thread that is stuck in a read
_FLUSH_S = 30.0  # for the device to pass on what it had from a process that is gone


def default_processes() -> int:
    """Each has one interpreter's worth of Python. A large machine keeps some cores for the other processes."""
    cores = usable_cores()
    return min(32, cores - cores // 8)


@dataclass(eq=False)
class IngestProcess:
    """One ingest process, with its runs."""

    number: int
    group: int
    child: IngestChild
    runs: dict[int, RunHandle] = field(default_factory=dict)
    link_closed: asyncio.Event = field(default_factory=asyncio.Event)
    decoder: DecoderUse = field(default_factory=DecoderUse)
    culprit: RunHandle | None = None
    idle_s: float = 0


class IngestPool:
    """The ingest processes of one device process, which is handed their sockets through `control_socket`."""

    def __init__(
        self, control_socket: socket.socket, most: int, isolation: Isolation, on_crash: Callable[[], None]
    ) -> None:
        self._control_socket, self._most = control_socket, most
        self._isolation, self._on_crash = isolation, on_crash
        self.processes: dict[int, IngestProcess] = {}
        self._numbers = itertools.count()
        self._watchers: set[asyncio.Task[None]] = set()
        self._closed = False

    def _spawn(self, group: int) -> IngestProcess:
        number, memory = next(self._numbers), shared.create("pictures", shared.PICTURE_BYTES)
        ingest_end, device_end = socket.socketpair()
        with ingest_end, device_end:
            try:
                socket.send_fds(self._control_socket, [str(number).encode()], [device_end.fileno(), memory])
                child: IngestChild = Child(
                    "stillskip.pipeline.ingest",
                    [ingest_end.fileno(), memory],
                    lambda message: self._receive(process, message),
                    child_environment() | {"OPENBLAS_NUM_THREADS": "1"},
                )
            finally:
                os.close(memory)
        self.processes[number] = process = IngestProcess(number, group, child)
        watcher = asyncio.create_task(self._watch(process))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watched)
        return process

    def _watched(self, watcher: asyncio.Task[None]) -> None:
        if watcher.cancelled() or watcher.exception() is None:
            self._watchers.discard(watcher)

    def _living(self) -> list[IngestProcess]:
        return [process for process in self.processes.values() if process.child.alive]

    def prepare(self, cameras: int) -> None:
        """Starts the processes that so many cameras will need."""
        living = self._living()
        for process in living:
            process.idle_s = 0
        for _ in range(min(cameras, self._most) - len(living)):
            self._spawn(SHARED)

    def place(self, camera: str) -> IngestProcess:
        group = self._isolation.history(camera, time.monotonic()).group
        living = self._living()
        if len(living) >= self._most + MAX_GROUPS and all(process.group != group for process in living):
            group = min(process.group for process in living)  # the shared one, if there is any
        # Among equals the newest, so that the cameras of a process that crashed stay together.
        candidates = [process for process in reversed(living) if process.group == group]
        process = min(candidates, key=lambda process: len(process.runs), default=None)
        spare = len(candidates) < self._most and len(living) < self._most + MAX_GROUPS
        if process is None or (group == SHARED and process.runs and spare):
            process = self._spawn(group)
        return process

    def place_with_nvdec(self, usual: IngestProcess, pixels: int, budget_bytes: int) -> IngestProcess | None:
        """One of `usual`'s group that has or may open a CUDA context, if the budget has room for more surfaces."""
        living = self._living()
        candidates = {process.decoder: process for process in (usual, *living) if process.group == usual.group}
        chosen = choose_decoder(list(candidates), [process.decoder for process in living], pixels, budget_bytes)
        return candidates[chosen] if chosen else None

    def _receive(self, process: IngestProcess, message: IngestToSupervisor) -> None:
        if isinstance(message, ChangeDecoder):
            process.decoder.failed |= message.context_failed
        if not isinstance(message, Heartbeat):
            if run := process.runs.get(message.run):
                run.receive(message)
        elif message.stuck is not None:
            process.culprit = process.runs.get(message.stuck)
            process.child.kill("hung")

    def _suspected(self, run: RunHandle) -> bool:
        return self._isolation.history(run.camera, time.monotonic()).group != SHARED

    def tick(self) -> None:
        for failed in (watcher for watcher in self._watchers if watcher.done() and not watcher.cancelled()):
            failed.result()
        for process in self.processes.values():
            child = process.child
            child.silent_s += TICK_S
            if process.group != SHARED and process.runs and not any(map(self._suspected, process.runs.values())):
                process.group = SHARED  # so the next shared process that is lost need not be replaced
            process.idle_s = 0 if process.runs else process.idle_s + TICK_S
            if child.silent_s > (_SILENT_S if child.heard else _STARTING_S):
                child.kill("hung")
            elif process.idle_s > _IDLE_S:
                child.kill()

    async def _watch(self, process: IngestProcess) -> None:
        fate = await process.child.gone()
        cameras = list(dict.fromkeys(run.camera for run in process.runs.values()))  # a zone counts as its camera
        if cameras and not self._closed:
            log.error(f"an ingest process {fate}, and is replaced", pid=process.child.pid, cameras=cameras)
            self._on_crash()
            self._isolation.crashed([process.culprit.camera] if process.culprit else cameras, time.monotonic())
            # Their open clips are on the device, and must go out before the gap.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.link_closed.wait(), _FLUSH_S)
        for run in list(process.runs.values()):
            history = self._isolation.history(run.camera, time.monotonic())
            run.end(Crash(f"its ingest process {fate}", history.delay_s, history.isolated, history.crashes))
        del self.processes[process.number]

    async def close(self, reason: str) -> None:
        """Ends every process, and blames no camera."""
        self._closed = True
        for process in self.processes.values():
            for run in list(process.runs.values()):
                run.end(Crash(reason))
            process.link_closed.set()
            process.child.kill()
        await asyncio.gather(*self._watchers)
        self._control_socket.close()
