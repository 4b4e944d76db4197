"""Makes pictures into H.264 in MP4, which every browser plays."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from stillskip.fleet.store import Masks
from stillskip.incidents.absences import absences_in, is_outdated
from stillskip.records import Jpeg, Period, Store
from stillskip.records.preview import KEPT_SIDE, decode, fitted, geometry_in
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


def _frames(
    pictures: Iterable[Jpeg], camera: str, since_ns: int, until_ns: int, masks: Masks, absences: Sequence[Period]
) -> Frames:
    """A picture stays until the next. It is black while the camera was away."""
    shown, shown_ms, taken_ns = None, 0, 0

    def staying(pixels: np.ndarray, until_ms: int) -> Frames:
        for at_ms in range(shown_ms, until_ms, _STILL_MS):
            yield at_ms, np.zeros_like(pixels) if is_outdated(taken_ns, since_ns + at_ms * 10**6, absences) else pixels

    for picture in pictures:
        regions = masks.to_black_out(camera, picture.time_ns, geometry_in(picture.data))
        if regions is None or is_outdated(picture.time_ns, since_ns, [each for each in absences if each.kind != "gap"]):
            continue
        if shown is None:
            since_ns = max(since_ns, picture.time_ns)
        elif (next_ms := (picture.time_ns - since_ns) // 10**6) > shown_ms:
            yield from staying(shown, next_ms)
            shown_ms = next_ms
        black_out(shown := decode(picture.data), regions)
        taken_ns = picture.time_ns
    if shown is not None:
        yield from staying(shown, (until_ns - since_ns) // 10**6 + 1)


def make_clip(store: Store, camera: str, since_ns: int, until_ns: int, masks: Masks) -> bytes | None:
    """None if no picture of that time can be shown."""
    pictures, absences = _pictures(store, camera, since_ns, until_ns), absences_in(store, camera, since_ns, until_ns)
    return _encode(_frames(pictures, camera, since_ns, until_ns, masks, absences))


def clip_to_keep(store: Store, camera: str, since_ns: int, until_ns: int, masks: Masks) -> bytes | None:
    """A short one. Its comment lists the geometries of its pictures, so that later masks can be placed on it."""
    pictures = list(_pictures(store, camera, since_ns, until_ns))
    geometries = list({geometry_in(picture.data) for picture in pictures})
    frames = _frames(pictures, camera, since_ns, until_ns, masks, absences_in(store, camera, since_ns, until_ns))
    return _encode(frames, json.dumps(geometries))


def blacked_out(clip: bytes, regions: Sequence[Region]) -> bytes | None:
    """Encoded again, and no larger than a picture."""

    def frames(container: av.container.InputContainer) -> Frames:
        last_ms = -1
        for packet in container.demux(video=0):
            with suppress(av.InvalidDataError):  # the camera lost a packet
                for frame in packet.decode():
                    assert isinstance(frame, av.VideoFrame)
                    width, height = fitted((frame.width, frame.height), KEPT_SIDE)
                    black_out(pixels := frame.to_ndarray(width=width, height=height, format="rgb24"), regions)
                    yield (last_ms := max(last_ms + 1, round((frame.time or 0) * 1000))), pixels

    with av.open(io.BytesIO(clip), "r", "mp4") as container:
        return _encode(frames(container))


def remasked_clip(clip: bytes, camera: str, since_ns: int, masks: Masks) -> bytes | None:
    """One from `clip_to_keep`, which may be older than some masks. None if it must be withheld."""
    with av.open(io.BytesIO(clip), "r", "mp4") as container:
        geometries = json.loads(container.metadata.get("comment") or "[null]")
    regions: list[Region] = []
    for geometry in geometries:
        if (own := masks.to_black_out(camera, since_ns, geometry)) is None:
            return None
        regions += own
    return blacked_out(clip, regions) if regions else clip
