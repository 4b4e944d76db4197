"""Videos that we draw and encode ourselves."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

RATE = 10


def write_video(path: Path, frames: Iterable[np.ndarray], rate: int = RATE, bits_per_s: int = 0) -> Path:
    """H.264 as cameras send it: no B-frames, and a keyframe every two seconds."""
    with av.open(path, "w") as container:
        quality = {"b": str(bits_per_s)} if bits_per_s else {"crf": "23"}
        options = quality | {"preset": "veryfast", "bf": "0", "g": str(2 * rate)}
        stream = container.add_stream("libx264", rate, options=options)
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
                stream.codec_context.colorspace = 6  # BT.601, which the conversion from RGB uses
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def noisy(frames: Iterable[np.ndarray], sigma: float = 3.0, seed: int = 0) -> Iterator[np.ndarray]:
    """With sensor noise, new in every frame."""
    random = np.random.default_rng(seed)
    for pixels in frames:
        noise = random.standard_normal(pixels.shape, np.float32) * sigma
        yield np.clip(pixels + noise + 0.5, 0, 255).astype(np.uint8)


def first_frame(path: Path) -> np.ndarray:
    with av.open(path) as container:
        pixels = next(container.decode(video=0)).to_ndarray(format="rgb24")
    return pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2]


def opening(path: Path, target: Path, seconds: float) -> Path:
    """The first `seconds` of a video, not encoded again."""
    with av.open(path) as source, av.open(target, "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if (
                packet.dts is None
                or (packet.dts - (packet.stream.start_time or 0)) * packet.time_base >= seconds - 0.25
            ):
                break
            packet.stream = stream
            out.mux(packet)
    return target


def looped(path: Path, target: Path, times: int) -> Path:
    """Not encoded again."""
    with av.open(path) as source, av.open(target, "w") as out:
        stream, length = out.add_stream_from_template(source.streams.video[0]), source.streams.video[0].duration or 0
        for lap in range(times):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts, packet.stream = packet.pts + lap * length, packet.dts + lap * length, stream
                    out.mux(packet)
    return target


def backdrop() -> Image.Image:
    picture = Image.new("RGB", (768, 432), (135, 196, 240))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((650, 30, 720, 100), (255, 224, 80))
    draw.rectangle((0, 270, 768, 432), (84, 160, 72))
    draw.rectangle((90, 160, 290, 300), (236, 222, 190))
    draw.polygon([(70, 160), (190, 70), (310, 160)], (140, 72, 48))
    draw.rectangle((170, 225, 210, 300), (96, 60, 40))
    for left in (110, 235):
        draw.rectangle((left, 185, left + 36, 220), (80, 130, 190), "white", 3)
    draw.rectangle((520, 190, 545, 300), (104, 72, 44))
    draw.ellipse((465, 85, 600, 215), (36, 116, 52))
    return picture


def garden(seconds: float = 12, size: tuple[int, int] = (768, 432), ball_from_s: float = 4) -> Iterator[np.ndarray]:
    """A house and a tree. A ball takes four seconds to bounce across."""

    def frames() -> Iterator[np.ndarray]:
        still = backdrop()
        for number in range(round(seconds * RATE)):
            picture, progress = still.copy(), (number / RATE - ball_from_s) / 4
            x, y = -30 + 830 * progress, 385 - 60 * abs(math.sin(progress * 11))
            ImageDraw.Draw(picture).ellipse((x - 26, y - 26, x + 26, y + 26), (220, 36, 36), "white", 2)
            yield np.asarray(picture.resize(size))

    return noisy(frames())
