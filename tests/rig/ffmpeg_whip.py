"""python ffmpeg_whip.py URL TOKEN: publishes with FFmpeg's own WHIP muxer, as PyAV's GnuTLS build has it."""

import sys
import time

import av
import numpy as np

url, token = sys.argv[1:]
av.logging.set_libav_level(av.logging.INFO)
av.logging.restore_default_callback()
with av.open(url, "w", format="whip", options={"authorization": token}) as out:
    options = {"tune": "zerolatency", "preset": "ultrafast", "profile": "baseline", "g": "10"}
    stream = out.add_stream("libx264", 10, options, width=160, height=120)
    for number in range(3000):
        out.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((120, 160, 3), number % 256, np.uint8))))
        time.sleep(0.1)
