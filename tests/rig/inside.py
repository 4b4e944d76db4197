"""The ingest side, the device loop and a recorder in the test's own process. The test turns the loop by hand."""

import os
import socket
import time
from contextlib import nullcontext

import av
import numpy as np
from stillskip.bench.player import Collector
from stillskip.pipeline.device.links import Links
from stillskip.pipeline.device.loop import DeviceLoop
from stillskip.pipeline.ingest.limiter import DecodeLimiter
from stillskip.pipeline.ingest.picture import Orientation, Picture
from stillskip.pipeline.ingest.queue import StepQueue
from stillskip.pipeline.ingest.sender import Sender
from stillskip.pipeline.ingest.stepper import Stepper
from stillskip.pipeline.messages import rows, shared
from stillskip.pipeline.messages.channel import Channel
from stillskip.pipeline.messages.device import Clip, DeviceReport, GaveUp, SharedClip
from stillskip.pipeline.messages.steps import Announce, End, Stamp
from stillskip.pipeline.publish.recorder import Recorder
from stillskip.pipeline.supervisor.camera_health import CameraHealth
from stillskip.pipeline.usage import UsageLog
from stillskip.records.events import Gap, Offline

from rig.made import camera


def picture_of(pixels):
    size = pixels.shape[1], pixels.shape[0]
    return Picture(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="gbrp"), Orientation(), size, size)


class Inside:
    def __init__(self, encoder, overlap=None):
        self.encoder, self.model, self.cameras = encoder, encoder.describe(), []
        supervisor_ends, link_ends = socket.socketpair(), socket.socketpair()
        control_socket, far_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control_socket, memory = control_socket, shared.create("pictures", shared.PICTURE_BYTES)
        socket.send_fds(control_socket, [b"0"], [link_ends[1].fileno(), memory])
        link_ends[1].close()
        self.supervisor, self.memory, self.link = (
            Channel(supervisor_ends[0]),
            shared.SharedMemory(memory),
            Channel(link_ends[0]),
        )
        self.sender = Sender(self.link, self.memory, DecodeLimiter())
        row_memory = shared.create("rows", rows.MEMORY_BYTES)
        self._rows = rows.RowReceiver(shared.SharedMemory(os.dup(row_memory)), self.supervisor.send)
        self.links = Links(Channel(supervisor_ends[1]), far_socket.detach(), row_memory)
        self.loop = DeviceLoop(encoder, self.links)
        if overlap is not None:
            self.loop.overlap = overlap

    def add(self, source="file.mp4", name="cam", **settings):
        self.cameras.append(Fed(self, len(self.cameras), camera(source, name, **settings)))
        return self.cameras[-1]

    def turn(self):
        self.loop.turn()
        for message in self.supervisor.receive():
            message = self._rows.take(message) if isinstance(message, SharedClip) else message
            if isinstance(message, DeviceReport):
                for run, usage in message.usage.items():
                    self.cameras[run].health.add(usage)
            elif isinstance(message, Clip | Announce | End | GaveUp):
                self.cameras[message.run].receive(message)

    def until(self, condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline
            self.turn()


class Fed:
    """A camera whose pictures the test hands over, two a second."""

    def __init__(self, inside, run, settings):
        self.inside, self.count, self.ended, self.gave_up = inside, 0, False, None
        self.usage, self.health, self.outlet = UsageLog(), CameraHealth(), Collector(settings)
        self.queue = StepQueue(run, settings, inside.model.family, self.usage, inside.sender.wake)
        self.stepper = Stepper(settings, inside.model, self.queue, self.usage, nullcontext)
        self._recorder, self.records = Recorder(settings, self.outlet), self.outlet.records

    @property
    def gaps(self):
        return [event for event in self.outlet.events if isinstance(event, Gap)]

    def retune(self, **settings):
        self.stepper.camera = self.queue.camera = self.stepper.camera.model_copy(update=settings)

    def put(self, *pictures, epoch=1):
        for pixels in pictures:
            self.stepper.put(picture_of(pixels), Stamp(epoch, self.count / 2, self.count * 5 * 10**8), late=False)
            self.count += 1
        return self

    def receive(self, message):
        match message:
            case Clip():
                self._recorder.record(message, self.inside.model)
            case Announce():
                self._recorder.announce(message.event)
            case GaveUp():
                self.gave_up = message.error
            case End():
                self.ended = True

    def close(self):
        self.stepper.close(Offline(self.count * 5 * 10**8, "end of file", final=True))
        return self

    def finish(self):
        self.close()
        self.inside.until(lambda: self.ended)
        if usage := self.usage.take():
            self.health.add(usage)
        return self.records
