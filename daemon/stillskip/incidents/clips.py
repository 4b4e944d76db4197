"""Makes pictures into H.264 in MP4, which every browser plays."""

import io
import json
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import numpy as np

from stillskip.fleet.store import Masks
from stillskip.records import Jpeg, Store
from stillskip.records.preview import decode, geometry_in
from stillskip.regions import Region, black_out

_TICK = Fraction(1, 1000)
_STILL_MS = 1000  # a picture that stays is repeated this often, so that a player can seek

Frames = Iterable[tuple[int, np.ndarray]]
"""Milliseconds from the start, and pixels."""


def _encode(frames: Frames, comment: str = "") -> bytes | None:
    buffer, stream = io.BytesIO(), None
    with av.open(buffer, "w", "mp4") as container:
        container.metadata["comment"] = comment
        for at_ms, pixels in frames:
            if stream is None:
                stream = container.add_stream("libx264", 2, {"preset": "veryfast", "crf": "26", "bf": "0", "g": "20"})
                stream.width, stream.height = (max(2, side // 2 * 2) for side in pixels.shape[1::-1])
                stream.pix_fmt, stream.time_base, stream.codec_context.time_base = "yuv420p", _TICK, _TICK
                stream.thread_count = 1
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(stream.width, stream.height, "yuv420p")
            frame.pts, frame.time_base = at_ms, _TICK
            container.mux(stream.encode(frame))
        if stream is None:
            return None
        container.mux(stream.encode())
    return buffer.getvalue()


def _pictures(store: Store, camera: str, since_ns: int, until_ns: int) -> Iterator[Jpeg]:
    """From the one that was current at the start."""
    yield from filter(None, [store.picture(camera, since_ns)])
    yield from store.pictures(camera, since_ns + 1, until_ns)


def _frames(pictures: Iterable[Jpeg], camera: str, since_ns: int, until_ns: int, masks: Masks) -> Frames:
    shown, shown_ms = None, 0
    for picture in pictures:
        if (regions := masks.to_black_out(camera, picture.time_ns, geometry_in(picture.data))) is None:
            continue
        if shown is None:
            since_ns = max(since_ns, picture.time_ns)
        elif (at_ms := (picture.time_ns - since_ns) // 10**6) > shown_ms:
            yield from ((each_ms, shown) for each_ms in range(shown_ms, at_ms, _STILL_MS))
            shown_ms = at_ms
        black_out(shown := decode(picture.data), regions)
    if shown is not None:
        yield from ((each_ms, shown) for each_ms in range(shown_ms, (until_ns - since_ns) // 10**6 + 1, _STILL_MS))


def make_clip(store: Store, camera: str, since_ns: int, until_ns: int, masks: Masks) -> bytes | None:
    """None if no picture of that time can be shown."""
    return _encode(_frames(_pictures(store, camera, since_ns, until_ns), camera, since_ns, until_ns, masks))


def clip_to_keep(store: Store, camera: str, since_ns: int, until_ns: int, masks: Masks) -> bytes | None:
    """A short one. Its comment lists the geometries of its pictures, so that later masks can be placed on it."""
    pictures = list(_pictures(store, camera, since_ns, until_ns))
    geometries = list({geometry_in(picture.data) for picture in pictures})
    return _encode(_frames(pictures, camera, since_ns, until_ns, masks), json.dumps(geometries))


def remasked_clip(clip: bytes, camera: str, since_ns: int, masks: Masks) -> bytes | None:
    """One that may be older than some masks. None if it must be withheld."""
    with av.open(io.BytesIO(clip), "r", "mp4") as container:
        regions: list[Region] = []
        for geometry in json.loads(container.metadata.get("comment") or "[null]"):
            if (own := masks.to_black_out(camera, since_ns, geometry)) is None:
                return None
            regions += own

        def frames() -> Frames:
            for frame in container.decode(video=0):
                black_out(pixels := frame.to_ndarray(format="rgb24"), regions)
                yield round(frame.time * 1000), pixels

        return _encode(frames()) if regions else clip
