"""Video in which every frame shows its own number, and ways to look at the MP4 that is made of it."""

import io

import av
import numpy as np

from rig.basics import ffmpeg

MASK = (0.5, 0.5, 0.9, 0.9)
CODECS = {
    "h264": ["-c:v", "libx264", "-preset", "ultrafast", "-bf", 0],
    "h264 with B-frames": ["-c:v", "libx264", "-preset", "veryfast", "-bf", 2],
    "h264 4:4:4": ["-c:v", "libx264", "-preset", "ultrafast", "-pix_fmt", "yuv444p"],
    "hevc": ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=0:bframes=0:open-gop=0"],
    "mjpeg": ["-c:v", "mjpeg", "-pix_fmt", "yuvj420p"],
}


def write_counted(path, codec="h264", seconds=10):
    """At 25 frames a second. Along its top are the bits of each frame's number, and the rest is white."""
    frames = np.full((25 * seconds, 180, 320), 255, np.uint8)
    for number, frame in enumerate(frames):
        frame[:40] = np.repeat([255 * (number >> bit & 1) for bit in range(10)], 32)
    (raw := path.with_suffix(".raw")).write_bytes(frames.tobytes())
    given = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "320x180", "-r", 25, "-i", raw]
    ffmpeg(*given, "-pix_fmt", "yuv420p", "-g", 25, *CODECS[codec], path)
    return path


def frames_of(mp4):
    """Each one's time and pixels."""
    with av.open(io.BytesIO(mp4)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def number_of(pixels):
    return sum(int(pixels[20, 16 + 32 * bit, 1] > 128) << bit for bit in range(10))


def brightest_in(pixels, region=MASK):
    (height, width, _), (left, top, right, bottom) = pixels.shape, region
    return int(pixels[round(top * height) : round(bottom * height), round(left * width) : round(right * width)].max())
