"""Makes deep grey video visible. A thermal camera's scene fills a sliver of its 16 bits."""

import av
import numpy as np

# In counts. Radiometric cameras count hundredths of a kelvin, so a level is a tenth of one, and noise stays invisible.
_LEAST_SPAN = 2560
_BELOW = 0.3  # of the spare range lies below the scene: what comes into one is mostly warmer
_FULL_SHARE = 0.25  # a scene that fills more of the range is ordinary video
_CLIPPED = 0.4  # of the picture. A body or a fire may be off the scale, and the picture stays as it is.


def is_deep_grey(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith("gray1")


class Levels:
    """The range of a thermal picture that is mapped to grey.

    Chosen from the first frame, and again only when the scene has left them: each change looks like an event.
    """

    def __init__(self) -> None:
        self._window: tuple[float, float] | None = None  # the count that is black, and the span to white

    def _fit(self, counts: np.ndarray, full: int) -> tuple[float, float]:
        low, high = np.percentile(counts, (0.5, 99.5)).tolist()
        if high - low > _FULL_SHARE * full:
            return 0, full
        span = min(full, max(_LEAST_SPAN, 1.5 * (high - low)))
        return max(0, low - _BELOW * (span - (high - low))), span

    def apply(self, frame: av.VideoFrame) -> av.VideoFrame:
        plane, order = frame.planes[0], ">" if frame.format.is_big_endian else "<"
        counts = np.frombuffer(memoryview(plane), f"{order}u2").reshape(frame.height, -1)[:, : frame.width]
        some = counts[::4, ::4]
        if self._window is None or np.mean((some < self._window[0]) | (some > sum(self._window))) > _CLIPPED:
            self._window = self._fit(some, 2 ** frame.format.components[0].bits - 1)
        black, span = self._window
        levels = np.clip((counts.astype(np.float32) - black) * (255 / span) + 0.5, 0, 255)
        return av.VideoFrame.from_ndarray(levels.astype(np.uint8), format="gray")
