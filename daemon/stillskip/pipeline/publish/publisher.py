"""All cameras' outboxes: the shared disk budget, spools that earlier runs left, and streams nobody writes."""

import contextlib
import threading
import time
from pathlib import Path

from blake3 import blake3

from stillskip import limits
from stillskip.config import Camera, Settings
from stillskip.coord import CAMERAS, Connection
from stillskip.errors import CameraTaken, StillskipError
from stillskip.pipeline.publish import scripts
from stillskip.pipeline.publish.camera_list import CameraList
from stillskip.pipeline.publish.outbox import Outbox
from stillskip.pipeline.publish.sequencer import script_keys
from stillskip.pipeline.publish.spool import GRACE_S
from stillskip.pipeline.publish.writers import Writers
from stillskip.runtime import log, start_thread
from stillskip.runtime.clock import WALL_CLOCK
from stillskip.units import NS


class Publisher:
    """All cameras' outboxes, and the threads that empty them."""

    def __init__(self, connection: Connection, settings: Settings, slot: int = 0) -> None:
        """Members that share a state folder have a `slot` each, since one may stand by for the other."""
        self._connection, self._settings = connection, settings
        # Records meant for one Redis must not turn up in another.
        spools = settings.state_path / (f"spool-{slot}" if slot else "spool")
        self._folder = spools / blake3(connection.identity.encode()).hexdigest(6)
        self._outboxes: dict[str, Outbox] = {}
        self._writers, self._camera_list = Writers(connection), CameraList()
        self._writers.add(self._camera_list)
        self._stopped = threading.Event()
        self._keeper = start_thread("spool", self._keep_spools)

    def open(self, camera: Camera) -> Outbox | None:
        """None while the camera's last outbox has yet to let go of the name."""
        outbox = self._outboxes.get(camera.name)
        if outbox is None or not outbox.reopen():
            if outbox is not None and not outbox.ended.is_set():
                return None
            outbox = self._start(self._folder / camera.name, camera)
        outbox.camera = camera
        return outbox

    def _start(self, folder: Path, camera: Camera | None = None) -> Outbox:
        outbox = Outbox(folder, self._writers.wake, self._list)
        outbox.camera = camera
        running = {name: other for name, other in self._outboxes.items() if not other.ended.is_set()}
        self._outboxes = running | {outbox.name: outbox}
        self._writers.add(outbox)
        return outbox

    def _list(self, camera: str) -> None:
        self._camera_list.add(camera)
        self._writers.wake(self._camera_list)

    def deliver_leftovers(self) -> None:
        """Sends what cameras that are no longer configured left in their spools."""
        for folder in {path.parent for path in self._folder.parent.glob("*/*/*.msg")}:
            if folder.parent != self._folder:
                log.warning(
                    "a spool holds records for another Redis address; to send them here, move its files",
                    folder=str(folder),
                    to=str(self._folder / folder.name),
                )
            elif not limits.is_name(folder.name):
                log.warning("a folder in the spool is not a camera's, and is skipped", folder=str(folder))
            elif folder.name not in self._outboxes:
                try:
                    with contextlib.suppress(CameraTaken):  # a running daemon's
                        self._start(folder).close()
                except StillskipError as error:
                    log.error(str(error), camera=folder.name)

    @property
    def problem(self) -> StillskipError | None:
        """Why Redis takes no writes."""
        problems = (outbox.problem for outbox in self._outboxes.values() if not outbox.ended.is_set())
        return next((problem for problem in problems if problem and not isinstance(problem, CameraTaken)), None)

    def _keep_spools(self) -> None:
        while not self._stopped.wait(GRACE_S / 2):
            outboxes = list(self._outboxes.values())
            while sum(outbox.spool.bytes for outbox in outboxes) > self._settings.spool_bytes:
                lossy = [outbox.spool for outbox in outboxes if outbox.may_drop]
                # The fullest spool pays, so cameras lose evenly.
                if not any(spool.drop_oldest() for spool in sorted(lossy, key=lambda spool: -spool.bytes)):
                    break
            for outbox in outboxes:
                if len(outbox.spool):
                    outbox.spool.persist(GRACE_S, outbox.may_drop)

    def trim_idle_streams(self) -> None:
        """Redis trims only on a command, so a camera that is gone would keep its records for ever."""
        with self._connection.use() as client:
            names = {name.decode(errors="replace") for name in client.smembers(CAMERAS)}
        names -= {name for name, outbox in self._outboxes.items() if not outbox.ended.is_set()}
        now_ns = WALL_CLOCK.now_ns()
        steps_s = [time_ns // NS for step in WALL_CLOCK.steps if step.after_ns <= now_ns for time_ns in step]
        for name in filter(limits.is_name, names):
            self._connection.run(scripts.TRIM, script_keys(name), steps_s)

    def close(self, timeout_s: float) -> int:
        """Delivers what it can in time, and puts the rest on disk. Returns how many messages are left."""
        deadline = time.monotonic() + timeout_s
        outboxes = list(self._outboxes.values())
        for outbox in outboxes:
            outbox.close()
        for outbox in outboxes:
            outbox.ended.wait(max(0, deadline - time.monotonic()))
        while self._camera_list.pending and time.monotonic() < deadline:
            time.sleep(0.01)
        self._writers.stop()
        self._stopped.set()
        self._keeper.join(1)
        for outbox in outboxes:
            if not outbox.spool.persist(0, outbox.may_drop):
                log.error("records are lost: neither Redis nor the disk takes them", camera=outbox.name)
        return sum(len(outbox.spool) for outbox in outboxes)
