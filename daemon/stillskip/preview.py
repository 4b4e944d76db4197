"""A camera's picture for people."""

import io
from collections.abc import Sequence

import numpy as np

from stillskip.regions import Region, black_out

_SIDE = 640


def jpeg(pixels: np.ndarray, shown_size: tuple[int, int], privacy: Sequence[Region] = ()) -> bytes:
    """From the tower's pixels, at the camera's own aspect. `privacy` is for regions that are newer than they are."""
    from PIL import Image

    masked = pixels.copy()
    black_out(masked, privacy)
    scale = min(1, _SIDE / max(shown_size))
    width, height = (max(1, round(side * scale)) for side in shown_size)
    buffer = io.BytesIO()
    Image.fromarray(masked).resize((width, height), Image.Resampling.BILINEAR).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
