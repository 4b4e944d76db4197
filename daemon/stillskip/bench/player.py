"""Plays files and live cameras through the daemon's own processes, with records kept in memory in place of Redis."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Coroutine
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import psutil

from stillskip.config import Camera, Settings
from stillskip.errors import SourceError, StillskipError
from stillskip.pipeline.messages import Load, Loaded, State
from stillskip.pipeline.publish.sequencer import StreamState
from stillskip.pipeline.supervisor.owner import CameraOwner
from stillskip.pipeline.supervisor.processes import Pipeline
from stillskip.pipeline.usage import UsageLog
from stillskip.records import Event, Jpeg, Record

Value = TypeVar("Value")
_MEMORY_EVERY_S = 0.2


@dataclass
class Collector:
    """An `Outlet` that never makes anybody wait."""

    camera: Camera | None
    keep: bool = True
    records: list[Record] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    usage: UsageLog = field(default_factory=UsageLog)
    problem: StillskipError | None = None
    tried: bool = True
    congested: bool = False
    waiting: int = 0
    waiting_bytes: int = 0
    streams: StreamState = field(default_factory=StreamState)
    zones: dict[str, "Collector"] = field(default_factory=dict)

    def publish(self, record: Record) -> None:
        if self.keep:
            self.records.append(deepcopy(record))  # out of the shared memory

    def early_frame(self, record: Record) -> None:
        """Nobody watches."""

    def picture(self, picture: Jpeg) -> None:
        """Nobody looks."""

    def announce(self, event: Event) -> None:
        self.events.append(event)

    def lost_records(self) -> bool:
        return False

    def close(self) -> None:
        """Nothing waits."""

    def open(self, camera: Camera) -> "Collector":
        """A played camera has no dot in its name, unless it is a zone."""
        _, dot, zone = camera.name.rpartition(".")
        return self.zones.setdefault(zone, Collector(camera, self.keep)) if dot else self


@dataclass
class Result:
    """The time, work and memory that one playing took, and its records."""

    seconds: float
    frames: int
    cells: int
    recomputed: int
    stages: dict[str, float]  # seconds in all
    cpu_s: dict[str, float]  # by the role of the process
    device_s: float  # for which the device was busy
    peak_bytes: int
    ingest_bytes: int  # the most that one ingest process held
    records: list[Record]  # of the first camera
    zones: dict[str, list[Record]]  # likewise

    @property
    def rate(self) -> float:
        return self.frames / self.seconds


async def _follow(owners: list[CameraOwner], copies: int, live_s: float) -> float:
    """Stops live cameras in time. Returns the seconds that their video would take, were they never waited for."""
    try:
        while not all(owner.health.counts["frames"] for owner in owners):
            if lost := next((each for each in owners if each.health.state in (State.OFFLINE, State.FAILED)), None):
                raise SourceError(f"cannot read {lost.camera.shown_source}: {lost.health.error}")
            await asyncio.sleep(0.1)
        await asyncio.sleep(live_s)
        return live_s * sum(owner.health.load.share() or 0 for owner in owners)
    finally:
        await asyncio.gather(*(owner.stop("stopped") for owner in owners[:copies]))


class Player:
    """A pipeline that plays files.

    Use it on the main thread. Its processes are supervised only while one of its methods runs.
    """

    def __init__(self, settings: Settings, load: Load, device_module: str = "stillskip.pipeline.device") -> None:
        self._settings, self._runner = settings, asyncio.Runner()
        self._pipeline = Pipeline(settings, load, device_module)
        self._supervision = self._runner.get_loop().create_task(self._pipeline.run())
        self._peak_bytes = self._ingest_bytes = 0

    def __enter__(self) -> Self:
        try:
            self.model: Loaded = self._supervised(self._pipeline.ready())
        except BaseException:
            self._runner.close()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        self._runner.close()

    def _supervised(self, work: Coroutine[Any, Any, Value]) -> Value:
        async def either() -> Value:
            task = asyncio.create_task(work)
            await asyncio.wait([task, self._supervision], return_when=asyncio.FIRST_COMPLETED)
            if self._supervision.done():
                self._supervision.result()
            return task.result()

        return self._runner.run(either())

    def prepare(self, cameras: int) -> None:
        """Starts the ingest processes for so many cameras, since start-up is not timed."""
        self._supervised(self._pipeline.prepare(cameras))

    def play(self, camera: Camera, copies: int = 1, keep: bool = True, live_s: float = 0) -> Result:
        """`copies` cameras play the same file at once. A live one is stopped `live_s` after its first picture."""
        self.prepare(copies)
        return self._supervised(self._play(camera, copies, keep, live_s))

    def _cpu_s(self) -> dict[str, float]:
        spent = {role: sum(each.cpu_s() for each in own) for role, own in self._pipeline.children().items()}
        return spent | {"node": time.process_time()}

    def _note_memory(self) -> None:
        """Of the GPU, or else of the device and ingest processes, with the pages that they share counted once."""
        children = self._pipeline.children()
        self._ingest_bytes = max(self._ingest_bytes, *(child.resident_bytes() for child in children["ingest"]))
        held = self._pipeline.report.memory_bytes
        if self.model.gpu is None:
            pids = [child.pid for own in children.values() for child in own]
            with contextlib.suppress(psutil.Error):
                held = sum(psutil.Process(pid).memory_full_info().pss for pid in pids)
        self._peak_bytes = max(self._peak_bytes, held)

    async def _play(self, camera: Camera, copies: int, keep: bool, live_s: float) -> Result:
        outlets = [Collector(camera, keep and not number) for number in range(copies)]
        self._peak_bytes = self._ingest_bytes = 0
        cpu_before, busy_before, started = self._cpu_s(), self._pipeline.report.busy_s, time.perf_counter()
        owners = [
            CameraOwner(camera.model_copy(update={"name": f"played-{number}"}), self._settings, self._pipeline, outlet)
            for number, outlet in enumerate(outlets)
        ]
        owners += [zone for owner in owners for zone in owner.zones.values()]
        over = asyncio.gather(*(owner.task for owner in owners), return_exceptions=True)
        following = asyncio.create_task(_follow(owners, copies, live_s)) if camera.live else None
        measuring_s = 0.0  # the last look at memory, which is not cheap
        while not (await asyncio.wait([over], timeout=_MEMORY_EVERY_S + 20 * measuring_s))[0]:
            began = time.process_time()
            self._note_memory()
            measuring_s = time.process_time() - began
            cpu_before["node"] += measuring_s
        seconds = time.perf_counter() - started
        cpu_s = {role: spent - cpu_before[role] for role, spent in self._cpu_s().items()}
        self._note_memory()
        healths = [owner.health for owner in owners]
        if following:
            seconds = await following
        elif failed := next((health for health in healths if health.state is not State.FINISHED), None):
            raise SourceError(failed.error)
        counts = sum((health.counts for health in healths), Counter[str]())
        stages = {
            stage: sum(health.timings[stage].total_s for health in healths if stage in health.timings)
            for stage in ("decode", "detect", "scale", "encode", "prune")
        }
        return Result(
            seconds,
            counts["frames"],
            counts["cells"],
            counts["cells_recomputed"],
            stages,
            cpu_s,
            self._pipeline.report.busy_s - busy_before,
            self._peak_bytes,
            self._ingest_bytes,
            outlets[0].records,
            {zone: outlet.records for zone, outlet in outlets[0].zones.items()},
        )
