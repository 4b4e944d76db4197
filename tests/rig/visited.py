"""Cameras that show a visitor when they are told to, and an engine that answers by what their rows show."""

import functools
import io
import time

import numpy as np
import torch
import transformers
from PIL import Image

from rig.engine import StandIn
from rig.servers import Web

_SIDE, _YELLOW = 128, (250, 220, 40)


def scene(visitor):
    """A yard with some detail. The visitor fills its first quarter, unless it is "black", which hides all."""
    pixels = np.random.default_rng(0).integers(30, 150, (8, 8, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    pixels[:64, :64] = _YELLOW if visitor else pixels[:64, :64]
    return pixels * (visitor != "black")


def shows_visitor(jpeg):
    return bool(
        np.abs(np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))[32, 32].astype(int) - _YELLOW).max() < 30
    )


@functools.cache
def _jpeg(visitor):
    Image.fromarray(scene(visitor)).save(data := io.BytesIO(), "JPEG", quality=90)
    return data.getvalue()


class VisitedCamera(Web):
    """MJPEG, at five frames a second while it is `up`."""

    def __init__(self, jpeg_of=_jpeg):
        self.up, self.visitor, self._jpeg_of = True, False, jpeg_of
        super().__init__(self._handle)

    def _frames(self):
        while self.up:
            picture = self._jpeg_of(self.visitor)
            yield b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(picture), picture)
            time.sleep(0.2)

    def _handle(self, request, body):
        return (
            (200, self._frames(), {"Content-Type": "multipart/x-mixed-replace;boundary=f"}) if self.up else (503, b"")
        )

    def visit(self, seconds):
        """Returns when it began and ended."""
        self.visitor, since_s = True, time.time()
        time.sleep(seconds)
        self.visitor = False
        return since_s, time.time()

    def kill(self):
        self.up = False
        super().kill()


class SeeingEngine(StandIn):
    """For a `model` that sees a picture as four cells. While it is `blind`, it says no to everything."""

    def __init__(self, model):
        super().__init__(model)
        tower = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32).model
        pixels = torch.from_numpy(np.stack([scene(False), scene(True)])).permute(0, 3, 1, 2)
        with torch.inference_mode():
            self._empty, self._visited = tower.connector(tower.vision_model(pixels / 127.5 - 1).last_hidden_state)[:, 0]
        self.blind, self.sees = False, self._sees

    def _sees(self, parts):
        row = parts[0][0].float()
        return not self.blind and bool((row - self._visited).norm() < (row - self._empty).norm())
