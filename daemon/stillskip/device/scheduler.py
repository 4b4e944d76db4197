"""The engine thread: plans a step of every camera, and packs the cheapest claims into each batch.

Cameras share the tower by start-time fair queueing, counted in patches. A step in which nothing changed
costs nothing and never waits for a batch, so a busy camera cannot starve a quiet one.
"""

import threading
import time
from collections.abc import Sequence

import structlog
import torch

from stillskip.config import Camera
from stillskip.device.encoder import Encoder, Request
from stillskip.device.inbox import Inbox
from stillskip.device.lane import Lane, Outlet
from stillskip.errors import SourceError
from stillskip.health import CameraHealth
from stillskip.media import Event

log = structlog.get_logger()


class Engine:
    def __init__(self, encoder: Encoder, threads: int, pack_files: bool = False) -> None:
        """Rounding depends on a batch's shape, so files run alone and keep their hashes, unless `pack_files`."""
        self.encoder, self._threads, self._pack_files = encoder, threads, pack_files
        self.heartbeat = time.monotonic()  # advances only when the thread gets through a round
        self.failure: BaseException | None = None
        self.cache_bytes = 0
        self._lanes: list[Lane] = []
        self._lock = threading.Lock()
        self._work = threading.Event()
        self._stopping = False
        self._clock = 0
        self._batch_patches = encoder.batch_patches
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def add(self, camera: Camera, outlet: Outlet, health: CameraHealth) -> Lane:
        """The lane leaves by itself once its inbox is closed and empty."""
        lane = Lane(Inbox(camera, self.encoder.family, health, self._work.set), self.encoder, outlet, health)
        with self._lock:
            self._lanes = [*self._lanes, lane]
        return lane

    def stop(self, timeout_s: float = 1) -> None:
        self._stopping = True
        self._work.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            torch.set_num_threads(self._threads)
            self.encoder.claim_thread()
            with torch.inference_mode():
                while not self._stopping:
                    self._work.clear()
                    if not self._round():
                        self.cache_bytes = self.encoder.cache_bytes
                        # A file that waits for its outlet is not woken, so look again soon.
                        self._work.wait(0.2 if all(lane.camera.live for lane in self._lanes) else 0.02)
                    self.heartbeat = time.monotonic()
        except BaseException as error:  # the daemon exits on it, and systemd starts a clean one
            log.exception("the engine failed")
            self.failure = error

    def _round(self) -> bool:
        lanes = self._lanes
        worked = False
        # Still steps pass straight through, so a few passes empty a quiet camera's inbox between batches.
        for _ in range(4):
            planned = self._plan([lane for lane in lanes if lane.plan is None and not lane.done.is_set()])
            free = [lane for lane in planned if lane.plan and not lane.plan.cost]
            self._encode(free)
            worked |= bool(planned)
            if not free:
                break
        if batch := self._next_batch([lane for lane in lanes if lane.plan]):
            self._encode(batch)
            self.cache_bytes = self.encoder.cache_bytes
        if any(lane.done.is_set() for lane in lanes):
            with self._lock:
                self._lanes = [lane for lane in self._lanes if not lane.done.is_set()]
        return worked or bool(batch)

    def _plan(self, lanes: Sequence[Lane]) -> list[Lane]:
        started = time.perf_counter()
        asked: dict[Lane, Request] = {}
        for lane in lanes:
            try:
                if request := lane.next_request():
                    asked[lane] = request
            except SourceError as error:
                self._fail(lane, str(error), "encoder_error")
            except torch.OutOfMemoryError:
                self._shed([lane])
        try:
            for lane, plan in zip(asked, self.encoder.plan(list(asked.values())) if asked else [], strict=True):
                lane.plan, lane.served = plan, max(lane.served, self._clock)
                lane.health.spent("detect", (time.perf_counter() - started) / len(asked))
        except torch.OutOfMemoryError:
            self._shed(list(asked))
        return list(asked)

    def _next_batch(self, waiting: list[Lane]) -> list[Lane]:
        costs = {lane: lane.plan.cost for lane in waiting if lane.plan}
        batch: list[Lane] = []
        room = self._batch_patches
        for lane in sorted(costs, key=lambda lane: lane.served + costs[lane]):
            alone = not (lane.camera.live or self._pack_files)
            if batch and (alone or costs[lane] > room):
                break
            batch.append(lane)
            room -= costs[lane]
            if alone:
                break
        if batch:
            self._clock = max(self._clock, min(lane.served for lane in waiting))
        for lane in batch:
            lane.served += costs[lane]
        return batch

    def _encode(self, lanes: Sequence[Lane]) -> None:
        plans = [lane.plan for lane in lanes if lane.plan]
        try:
            started = time.perf_counter()
            self.encoder.encode(plans)
            elapsed, total = time.perf_counter() - started, sum(plan.cost for plan in plans)
            for lane, plan in zip(lanes, plans, strict=True):
                if plan.cost:
                    lane.health.spent("encode", elapsed * plan.cost / total)
                lane.finish_step()
            if total:
                self._batch_patches = min(self.encoder.batch_patches, self._batch_patches + 16)
        except torch.OutOfMemoryError:
            self._shed([lane for lane in lanes if lane.plan])

    def _shed(self, lanes: Sequence[Lane]) -> None:
        """Out of memory: live cameras lose the step in hand, their caches go, and batches shrink."""
        held = self.encoder.cache_bytes
        hopeless = not self.encoder.cache_budget
        self.encoder.cache_budget = min(self.encoder.cache_budget, held) * 3 // 4
        self._batch_patches //= 2
        log.error("out of device memory: shedding load", cameras=len(lanes), cache_bytes=self.encoder.cache_budget)
        for lane in lanes:
            if lane.camera.live:
                lane.forget_step("out_of_memory")
            elif hopeless:
                self._fail(lane, "out of device memory", "out_of_memory")
            else:
                lane.forget_step(None)

    def _fail(self, lane: Lane, error: str, cause: str) -> None:
        log.error("camera failed", camera=lane.camera.name, error=error)
        lane.health.set_state("failed", error)
        lane.forget_step(cause)
        lane.inbox.close(Event("offline", {"reason": error, "time_ns": time.time_ns(), "final": True}))
        lane.inbox.discard(cause)
