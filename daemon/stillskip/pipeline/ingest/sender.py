"""The thread that takes steps from every camera's queue, scales those that changed, and sends them to the device."""

import contextlib
import os
import selectors
import threading
import time

from stillskip.models.cells import cell_shape
from stillskip.pipeline.ingest.cell_writer import CellWriter
from stillskip.pipeline.ingest.limiter import DecodeLimiter
from stillskip.pipeline.ingest.queue import QueuedStep, StepQueue
from stillskip.pipeline.messages import Begin, Channel, Closed, DeviceToIngest, End, Free, IngestToDevice, Step
from stillskip.pipeline.messages.shared import SharedBlock, SharedMemory
from stillskip.runtime import start_thread


class Sender:
    """The one thread of an ingest process that talks to the device."""

    def __init__(
        self, device: Channel[IngestToDevice, DeviceToIngest], memory: SharedMemory, limiter: DecodeLimiter
    ) -> None:
        self._device, self._memory, self._limiter = device, memory, limiter
        self._queues: dict[int, StepQueue] = {}
        self._writers: dict[int, CellWriter] = {}
        self._woken: dict[StepQueue, None] = {}  # in the order of their turns
        self._lock = threading.Lock()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK)
        start_thread("sender", self._run)

    def wake(self, queue: StepQueue) -> None:
        """It may have something to send."""
        with self._lock:
            asleep = not self._woken
            self._woken[queue] = None
        if asleep:
            os.eventfd_write(self._bell, 1)

    def _run(self) -> None:
        with contextlib.suppress(Closed):  # the device is gone: the supervisor ends this process, and blames no camera
            self._serve()

    def _serve(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._device, selectors.EVENT_READ)
        selector.register(self._bell, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select(0 if self._woken else None):
                if key.fileobj is self._device:
                    self._receive()
                else:
                    os.eventfd_read(self._bell)
            with self._lock:
                if (queue := next(iter(self._woken), None)) is None:
                    continue
                del self._woken[queue]
            self._send(queue)

    def _receive(self) -> None:
        for message in self._device.receive():
            if isinstance(message, Free):
                self._memory.free(message.picture)
            elif queue := self._queues.get(message.run):
                queue.taken(message.with_picture)
                with self._lock:
                    self._woken[queue] = None

    def _send(self, queue: StepQueue) -> None:
        """Up to the first step that has to be scaled. Then other cameras have their turn."""
        messages: list[IngestToDevice] = []
        while item := queue.take():
            if isinstance(item, QueuedStep):
                picture = self._share(queue, item) if item.pictures else None
                hurried_since = item.queued_at if queue.short else None
                messages.append(Step(queue.run, item.stamps, item.rules, item.change, picture, hurried_since))
                if picture:
                    with self._lock:
                        self._woken[queue] = None
                    break
                continue
            messages.append(item)
            if isinstance(item, Begin):
                self._queues[queue.run], self._writers[queue.run] = queue, CellWriter(queue.family)
            elif isinstance(item, End):
                del self._queues[queue.run], self._writers[queue.run]
        self._device.send(*messages)

    def _share(self, queue: StepQueue, step: QueuedStep) -> SharedBlock:
        started = time.thread_time()
        # A region hides what was taken while it stood, and whatever is still here when it is added.
        privacy = {*step.privacy, *queue.camera.privacy}
        block = self._memory.allocate(cell_shape(queue.family, step.pictures[0].size))
        # The device frees a run's picture only once it has the next, so the last one can still be copied from.
        with self._limiter.watched(queue.run):
            self._writers[queue.run].write(step, privacy, self._memory.array(block))
        queue.usage.spend("scale", time.thread_time() - started)
        return block
