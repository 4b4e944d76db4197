"""Which of a live decoder's frames show the scene. After joining or after a loss, it paints over what it lacks."""

import re

import av
import numpy as np

_PARAMETER_SET = re.compile(rb"\x00\x00\x01\x40\x01")  # of H.265
# With intra refresh there is never a keyframe. Parameter sets mark its cycles, or else the decoder's grey must be gone.
_REFRESH_CYCLES, _REFRESH_S, _GREY_SHARE = 3, 15.0, 0.05


def _grey_share(frame: av.VideoFrame) -> float:
    return float(np.mean(np.abs(frame.to_ndarray(format="gray").astype(np.int16) - 130) <= 2))


class CorruptionFilter:
    """The filter that rejects a live decoder's frames for as long as they may be corrupt."""

    def __init__(self, codec: str) -> None:
        self._hevc = codec == "hevc"
        self._sound = not self._hevc  # the other decoders give nothing before their first keyframe
        self._refreshed = False  # the decoder then calls every frame corrupt
        self._suspects, self._suspect_times = 0, set[int | None]()
        self._cycles = 0
        self._since_s: float | None = None

    def lose(self) -> None:
        """Part of the next packet, or of the one after it, never came."""
        self._sound, self._suspects, self._suspect_times = False, 2, set()
        self._cycles, self._since_s = 0, None

    def note(self, packet: av.Packet) -> None:
        if self._suspects:
            self._suspects -= 1
            self._suspect_times.add(packet.pts)
        elif not self._sound and self._hevc and _PARAMETER_SET.search(bytes(packet)[:64]):
            self._cycles += 1

    def accepts(self, frame: av.VideoFrame, now_s: float) -> bool:
        if frame.key_frame and frame.pts not in self._suspect_times:
            self._sound, self._refreshed, self._suspect_times = True, False, set()
        elif not self._sound and self._hevc:
            self._since_s = self._since_s or now_s
            if self._cycles >= _REFRESH_CYCLES:
                self._sound = self._refreshed = True
            elif now_s - self._since_s > _REFRESH_S:
                self._since_s += 1  # it is looked at once a second
                self._sound = self._refreshed = _grey_share(frame) < _GREY_SHARE
        return self._sound and (self._refreshed or not frame.is_corrupt)
