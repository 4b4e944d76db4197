"""Our side: the daemon's own sources and engine, with records kept in memory in place of Redis."""

from collections import Counter

from stillskip.bench.measure import Meter, Result
from stillskip.config import Camera
from stillskip.device.encoder import Encoder
from stillskip.device.scheduler import Engine
from stillskip.errors import SourceError, StillskipError
from stillskip.health import CameraHealth
from stillskip.ingest import supervisor
from stillskip.ingest.feed import Feed
from stillskip.ingest.pull import pull
from stillskip.media import Event
from stillskip.metrics import Metrics
from stillskip.records.record import Record


class Collector:
    """An `Outlet` that never makes anybody wait."""

    congested = False

    def __init__(self, keep: bool = True) -> None:
        self._keep = keep
        self.records: list[Record] = []
        self.events: list[Event] = []

    def publish(self, record: Record) -> None:
        self.records += [record] * self._keep

    def announce(self, event: Event) -> None:
        self.events.append(event)

    def lost_records(self) -> bool:
        return False


def run_ours(encoder: Encoder, threads: int, camera: Camera, copies: int = 1, keep: bool = True) -> Result:
    """`copies` cameras play the same file at once, packed into batches as live ones are."""
    engine, metrics = Engine(encoder, threads, pack_files=True), Metrics()
    outlets = [Collector(keep and not n) for n in range(copies)]
    healths = [CameraHealth(str(n), metrics) for n in range(copies)]
    lanes = [engine.add(camera, outlet, health) for outlet, health in zip(outlets, healths, strict=True)]
    with Meter(encoder.device) as meter:
        for lane in lanes:
            supervisor.start(pull, Feed(camera, lane.inbox, lane.health, gpu=encoder.device.index), lane.inbox.close)
        for lane in lanes:
            while not lane.done.wait(0.2):
                if engine.failure:
                    raise StillskipError(f"the engine failed: {engine.failure!r}")
    engine.stop()
    if failed := next((health.error for health in healths if health.state != "finished"), None):
        raise SourceError(failed)
    counts = sum((health.counts for health in healths), Counter[str]())
    stages = {
        stage: sum(health.seconds[stage] for health in healths) for stage in ("decode", "detect", "encode", "prune")
    }
    return Result(
        meter.seconds,
        counts["frames"],
        stages,
        meter.peak_bytes,
        counts["cells_recomputed"],
        counts["cells"],
        outlets[0].records,
    )
