"""python -m rig.numbered START RTSP_PORT HTTP_PORT: cameras whose every frame shows when it was taken.

A frame's number counts tenths of a second from START. Each quarter of the picture is one of its four hex digits.
"""

import io
import itertools
import sys
import threading
import time
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from rig.rtsp import RtspCamera, units
from rig.servers import Web

RATE, SIDE = 10, 128
COLOURS = np.array(list(itertools.product((16, 128, 240), (16, 128, 240), (16, 240)))[1:17], np.uint8)


def digits(number):
    return [number >> shift & 15 for shift in (12, 8, 4, 0)]


def picture(number):
    return COLOURS[digits(number)].reshape(2, 2, 3).repeat(SIDE // 2, 0).repeat(SIDE // 2, 1)


def number_in(pixels):
    quarters = pixels[SIDE // 4 :: SIDE // 2, SIDE // 4 :: SIDE // 2].reshape(4, 1, 3).astype(int)
    return int(np.abs(quarters - COLOURS).sum(-1).argmin(-1) @ [4096, 256, 16, 1])


def numbers(start_s):
    """Each when it is due. Those that a stall has made late are skipped, as a sensor's are."""
    while True:
        number = int((time.time() - start_s) * RATE) + 1
        time.sleep(max(0, start_s + number / RATE - time.time()))
        if time.time() < start_s + (number + 1) / RATE:
            yield number


def mjpeg(start_s):
    for number in numbers(start_s):
        Image.fromarray(picture(number)).save(jpeg := io.BytesIO(), "JPEG")
        yield b"--b\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg.getvalue() + b"\r\n"


class Rtsp(RtspCamera):
    start_s = 0.0

    def pictures(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width = encoder.height = SIDE
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, RATE), 1
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "x264-params": "keyint=10:qp=10"}
        for number in numbers(self.start_s):
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(picture(number)))
            yield number, number * 90000 // RATE, units(bytes(packet))


if __name__ == "__main__":
    Rtsp.start_s = float(sys.argv[1])
    Rtsp([], port=int(sys.argv[2]))
    Web(lambda *_: (200, mjpeg(Rtsp.start_s), {"Content-Type": "multipart/x-mixed-replace"}), int(sys.argv[3]))
    threading.Event().wait()
