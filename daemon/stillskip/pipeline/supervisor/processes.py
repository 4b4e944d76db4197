"""The device process and its ingest processes, kept running."""

import asyncio
import itertools
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stillskip.config import Settings
from stillskip.errors import StillskipError
from stillskip.pipeline import messages
from stillskip.pipeline.messages import rows, shared
from stillskip.pipeline.supervisor.child import TICK_S, Child
from stillskip.pipeline.supervisor.decoder_budget import surface_bytes
from stillskip.pipeline.supervisor.ingest_pool import IngestPool, default_processes
from stillskip.pipeline.supervisor.isolation import Isolation
from stillskip.pipeline.supervisor.run_handle import DeviceChild, Owner, RunHandle
from stillskip.runtime import child_environment
from stillskip.runtime.children import keep_running
from stillskip.runtime.process import download_secrets

STALLED_S = 120.0  # a CPU may take long over one step of a large tower
_MOTIONLESS_S = 15.0  # but not without using any time
_CRASHES, _CRASHES_WITHIN_S = 3, 600.0  # then the daemon gives up


def load_request(settings: Settings) -> messages.Load:
    return messages.Load(
        settings.model, settings.revision, settings.device, settings.dtype, settings.threads, settings.cache_bytes
    )


class Pipeline:
    """The device process and the ingest processes, as one unit on which runs are started."""

    def __init__(
        self, settings: Settings, load: messages.Load | None = None, device_module: str = "stillskip.pipeline.device"
    ) -> None:
        self._settings, self._load, self._device_module = settings, load or load_request(settings), device_module
        self.model: messages.Loaded | None = None  # None while a device loads
        self.report = messages.DeviceReport({}, 0, 0, 0.0)
        self.heartbeat_s: float | None = None
        self.restarts: Counter[str] = Counter(device=0, ingest=0)
        self.isolation = Isolation()
        self._device: DeviceChild | None = None
        self._ingests: IngestPool | None = None
        self._runs: dict[int, RunHandle] = {}
        self._numbers = itertools.count()
        self._ready = asyncio.Event()
        self._error: StillskipError | None = None
        self._device_cpu_s, self._motionless_s = 0.0, 0.0

    def children(self) -> dict[str, list[Child]]:
        """By role."""
        ingests = [process.child for process in self._ingests.processes.values()] if self._ingests else []
        return {"device": [self._device] if self._device else [], "ingest": ingests}

    async def ready(self) -> messages.Loaded:
        while self.model is None:
            await self._ready.wait()
        return self.model

    async def prepare(self, cameras: int) -> None:
        """Returns when the ingest processes for so many cameras are up."""
        await self.ready()
        assert self._ingests is not None
        self._ingests.prepare(cameras)
        while not all(child.heard for child in self.children()["ingest"]):  # noqa: ASYNC110 (no one event)
            await asyncio.sleep(0.02)

    async def run(self, cameras: int = 0) -> None:
        """Until it is cancelled, or raises why it cannot go on. Either way it leaves no process behind."""
        crashed_at: deque[float] = deque(maxlen=_CRASHES)

        async def run_once() -> str:
            fate = await self._run_device(cameras)
            if self._error:
                raise self._error
            if self.heartbeat_s is None:
                raise StillskipError(f"the device process {fate} while it loaded the model")
            crashed_at.append(time.monotonic())
            if len(crashed_at) == _CRASHES and crashed_at[-1] - crashed_at[0] < _CRASHES_WITHIN_S:
                raise StillskipError(f"the device process keeps failing: it {fate}")
            self.restarts["device"] += 1
            return fate

        await keep_running("device process", run_once)

    async def _run_device(self, cameras: int) -> str:
        settings, fate = self._settings, "was ended"
        control_socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        row_memory = shared.create("rows", rows.MEMORY_BYTES)
        receiver = rows.RowReceiver(shared.SharedMemory(os.dup(row_memory)), lambda message: device.send(message))

        def receive(message: messages.DeviceToSupervisor) -> None:
            self._receive(receiver.take(message) if isinstance(message, messages.SharedClip) else message)

        with theirs:
            try:
                device: DeviceChild = Child(
                    self._device_module, [theirs.fileno(), row_memory], receive, child_environment(downloads=True)
                )
            finally:
                os.close(row_memory)
        device.send(replace(self._load, secrets=download_secrets()))
        most = settings.ingest_processes or default_processes()
        ingests = IngestPool(control_socket, most, self.isolation, lambda: self.restarts.update(["ingest"]))
        self._device, self._ingests = device, ingests
        gone = asyncio.create_task(device.gone())
        try:
            ingests.prepare(cameras)  # they start while the model loads
            while not (await asyncio.wait([gone], timeout=TICK_S))[0]:
                if self.model:
                    self._check(device)
                    ingests.tick()
            fate = gone.result()
        finally:
            self.model = None
            self._ready.clear()
            device.kill()
            await ingests.close(f"the device process {fate}")
            await gone
        return fate

    def _check(self, device: DeviceChild) -> None:
        device.silent_s += TICK_S
        if device.silent_s > 1:
            cpu_s, self._device_cpu_s = self._device_cpu_s, device.cpu_s()
            self._motionless_s = self._motionless_s + TICK_S if cpu_s == self._device_cpu_s else 0
        else:
            self._motionless_s = 0
        if device.silent_s > STALLED_S or self._motionless_s > _MOTIONLESS_S:
            device.kill("hung")

    def _receive(self, message: messages.DeviceToSupervisor) -> None:
        match message:
            case messages.Loaded():
                self.model, self.heartbeat_s = message, time.monotonic()
                self._ready.set()
            case StillskipError():
                self._error = message
            case messages.DeviceReport():
                self.report, self.heartbeat_s = message, time.monotonic()
                for number, usage in message.usage.items():
                    if run := self._runs.get(number):
                        run.receive(usage)
            case messages.LinkClosed():
                if self._ingests and (process := self._ingests.processes.get(message.link)):
                    process.link_closed.set()
            case messages.Clip() | messages.EarlyFrame() | messages.Announce() | messages.End() | messages.GaveUp():
                if run := self._runs.get(message.run):
                    run.receive(message)

    def start(self, camera: str, owners: Sequence[Owner], nvdec_pixels: int = 0) -> list[RunHandle]:
        """Once `ready`. The runs of a camera and its zones, in one ingest process, which has yet to be sent `Start`.

        With `nvdec_pixels`, the size of its frames, it is given the GPU's decoder if that has room.
        """
        assert self.model and self._device and self._ingests
        try:
            usual = self._ingests.place(camera)
        except OSError as error:
            raise StillskipError(f"cannot start an ingest process: {error.strerror}") from None
        with_nvdec = nvdec_pixels and self._ingests.place_with_nvdec(usual, nvdec_pixels, self.model.decoder_bytes)
        process = with_nvdec or usual

        def forget(number: int, _: object) -> None:
            del self._runs[number], process.runs[number]
            process.decoder.surfaces.pop(number, None)

        runs = [
            RunHandle(next(self._numbers), camera, each, self.model, process.child, self._device) for each in owners
        ]
        for run in runs:
            self._runs[run.number] = process.runs[run.number] = run
            run.over.add_done_callback(partial(forget, run.number))
        if with_nvdec:
            runs[0].gpu, process.decoder.has_context = self.model.gpu, True
            process.decoder.surfaces[runs[0].number] = surface_bytes(nvdec_pixels)
        return runs
