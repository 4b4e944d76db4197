"""Makes pictures into H.264 in MP4, which every browser plays."""

import io
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import av
import numpy as np

from stillskip.preview import decode
from stillskip.records.store import Store
from stillskip.regions import Region, black_out

_TICK = Fraction(1, 1000)
_STILL_MS = 1000  # a picture that stays is repeated this often, so that a player can seek

Frames = Iterable[tuple[int, np.ndarray]]
"""Milliseconds from the start, and pixels."""


def _encode(frames: Frames, privacy: Sequence[Region]) -> bytes | None:
    buffer, stream = io.BytesIO(), None
    with av.open(buffer, "w", "mp4") as container:
        for at_ms, pixels in frames:
            if stream is None:
                stream = container.add_stream("libx264", 2, {"preset": "veryfast", "crf": "26", "bf": "0", "g": "20"})
                stream.width, stream.height = (max(2, side // 2 * 2) for side in pixels.shape[1::-1])
                stream.pix_fmt, stream.time_base, stream.codec_context.time_base = "yuv420p", _TICK, _TICK
                stream.thread_count = 1
            black_out(pixels, privacy)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(stream.width, stream.height, "yuv420p")
            frame.pts, frame.time_base = at_ms, _TICK
            container.mux(stream.encode(frame))
        if stream is None:
            return None
        container.mux(stream.encode())
    return buffer.getvalue()


def _frames(store: Store, camera: str, since_ns: int, until_ns: int) -> Iterator[tuple[int, np.ndarray]]:
    first = store.picture(camera, since_ns)
    shown, shown_ms = decode(first.data) if first else None, 0
    for picture in store.pictures(camera, since_ns + 1, until_ns):
        if shown is None:
            since_ns = picture.time_ns
        elif (at_ms := (picture.time_ns - since_ns) // 10**6) > shown_ms:
            yield from ((each_ms, shown) for each_ms in range(shown_ms, at_ms, _STILL_MS))
            shown_ms = at_ms
        shown = decode(picture.data)
    if shown is not None:
        yield from ((each_ms, shown) for each_ms in range(shown_ms, (until_ns - since_ns) // 10**6 + 1, _STILL_MS))


def make_clip(store: Store, camera: str, since_ns: int, until_ns: int, privacy: Sequence[Region] = ()) -> bytes | None:
    """None if there is no picture of that time."""
    return _encode(_frames(store, camera, since_ns, until_ns), privacy)


def remasked_clip(clip: bytes, privacy: Sequence[Region]) -> bytes | None:
    """One that may be older than some of these regions."""
    if not privacy:
        return clip
    with av.open(io.BytesIO(clip), "r", "mp4") as container:
        frames = container.decode(video=0)
        return _encode(((round(frame.time * 1000), frame.to_ndarray(format="rgb24")) for frame in frames), privacy)
