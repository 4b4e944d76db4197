"""Measures the filters with which FFmpeg would scale a frame, from how it scales a pattern of impulses.

They depend on where the frame's chroma samples lie, which PyAV does not tell, and on FFmpeg's own rounding.
"""

import math
from dataclasses import dataclass

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from stillskip.pipeline.ingest.picture import plane_array

TILE, GROUP = 64, 8  # as in scaler.c
_LOBES = 3  # of the widest kernel, Lanczos
_BAND = 32  # pixels that show the same pattern, so that the middle ones do not depend on the other axis's filter
_GREY, _IMPULSE = 64, 128  # levels. Negative weights show too, and nothing is clipped


@dataclass(frozen=True)
class Filter:
    """A resampling filter along one axis: output `i` is the sum of `weights[i, k]` times input `firsts[i] + k`."""

    firsts: np.ndarray  # int32, never falling
    weights: np.ndarray  # int16 [outputs, taps]


def _compact(inputs: np.ndarray, weights: np.ndarray, length: int, group: int) -> Filter:
    """From each output's candidate `inputs` and their `weights`. No tap lies outside the `length` inputs."""
    used = weights != 0
    firsts = np.minimum.accumulate(np.where(used, inputs, length).min(1)[::-1])[::-1]
    taps = math.ceil(((np.where(used, inputs, 0).max(1) - firsts).max() + 1) / group) * group
    firsts = np.minimum(firsts, length - taps)
    packed = np.zeros((len(firsts), taps), np.int16)
    packed[used.nonzero()[0], (inputs - firsts[:, None])[used]] = weights[used]
    return Filter(np.pad(firsts, (0, TILE), "edge").astype(np.int32), np.pad(packed, ((0, TILE), (0, 0))))


def impulse_period(inputs: int, outputs: int) -> int:
    """So far apart, no output sees two impulses."""
    return 2 * math.ceil(_LOBES * max(1, inputs / outputs)) + 4


def measure_filters(frame: av.VideoFrame, outputs: int, down: bool, flags: int) -> list[Filter]:
    """For luma and for chroma, across or `down`. `frame` is 8-bit planar YUV, and is not changed."""
    length = frame.height if down else frame.width
    period = impulse_period(length, outputs)

    def resized(source: av.VideoFrame, along: int, other: int, kind: str | None, how: int) -> av.VideoFrame:
        width, height = (other, along) if down else (along, other)
        return VideoReformatter().reformat(source, width, height, kind, interpolation=how, threads=1)

    # A scaled copy has the frame's tags. By way of another size, it is never the frame itself.
    tiny = resized(frame, 16, 16, None, Interpolation.POINT)
    probe = resized(tiny, length, period * _BAND, None, Interpolation.POINT)
    patterns = [plane_array(plane).T if down else plane_array(plane) for plane in probe.planes]
    for pattern in patterns:
        phases = np.arange(len(pattern)) * period // len(pattern)
        pattern[:] = np.where(np.arange(pattern.shape[1]) % period == phases[:, None], _GREY + _IMPULSE, _GREY)
    scaled = resized(probe, outputs, period * _BAND, "yuv444p16le", flags)

    filters = []
    for pattern, plane in zip(patterns[:2], scaled.planes, strict=False):
        levels = plane_array(plane, "<u2").T if down else plane_array(plane, "<u2")
        responses = (levels[_BAND // 2 :: _BAND] / 256 - _GREY) / _IMPULSE  # [phase, output]
        middles = ((np.arange(outputs) + 0.5) * pattern.shape[1] / outputs).astype(int)
        inputs = middles[:, None] + np.arange(period) - period // 2
        weights = np.rint(np.take_along_axis(responses.T, inputs % period, 1) * 2 ** (12 if down else 14))
        filters.append(_compact(inputs, weights, pattern.shape[1], 1 if down else GROUP))
    return filters
