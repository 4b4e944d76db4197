"""A scene with a yellow secret in it, and ways to look for that in whatever the product gives out."""

import io
import time

import av
import numpy as np
from stillskip.records.preview import encode
from stillskip.regions import turned

from rig.archiving import pixels_of
from rig.servers import Web

YELLOW = (250, 220, 20)
MASK = (0.1, 0.1, 0.4, 0.45)  # for rotate = 0. The secret lies just inside it.
ZONES = [(0, 0, 1, 1), (0, 0, 0.5, 0.5), (0.25, 0.2, 0.9, 0.7), (0.5, 0.5, 1, 1), (0.5, 0, 1, 0.5), (0, 0.3, 0.6, 1)]


def mask_at(rotate):
    return list(turned(MASK, rotate))


def scene(size, phase=0):
    """With `phase`, a lamp in the far corner changes colour."""
    width, height = size
    pixels = np.full((height, width, 3), 120, np.uint8)
    pixels[round(0.13 * height) : round(0.42 * height), round(0.13 * width) : round(0.37 * width)] = YELLOW
    pixels[height * 6 // 10 :, width * 6 // 10 :] = [(20, 20, 200), (20, 90, 20), (120, 120, 120)][phase % 3]
    return pixels


def shows_secret(data):
    """A JPEG or an MP4."""
    if data[:2] == b"\xff\xd8":
        frames = [pixels_of(data)]
    else:
        with av.open(io.BytesIO(data)) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return any((np.abs(frame.astype(int) - YELLOW).max(2) < 70).any() for frame in frames)


class SecretCamera(Web):
    """MJPEG. Its `size` may be changed."""

    def __init__(self):
        self.size, self._running = (160, 128), True
        super().__init__(lambda *_: (200, self._parts(), {"Content-Type": "multipart/x-mixed-replace;boundary=f"}))

    def _parts(self):
        while self._running:
            jpeg = encode(scene(self.size, int(time.time() * 2)))
            yield b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
            time.sleep(0.2)

    def kill(self):
        self._running = False
        super().kill()
