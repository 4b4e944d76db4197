"""A camera's picture for people."""

import io
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from stillskip.records.geometry import Geometry
from stillskip.regions import Region, black_out

KEPT_SIDE = 1280
_LIVE_SIDE = 640


def fitted(size: tuple[int, int], side: int) -> tuple[int, int]:
    """No larger than it is."""
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def encode(pixels: np.ndarray, size: tuple[int, int] | None = None, geometry: Geometry | None = None) -> bytes:
    from PIL import Image

    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image = image.resize(size, Image.Resampling.BILINEAR) if size else image
    image.save(buffer, "JPEG", quality=80, comment=geometry and geometry.text)
    return buffer.getvalue()


def geometry_in(jpeg: bytes) -> str | None:
    """It is the JPEG's comment, so that it goes wherever the picture is copied."""
    from PIL import Image

    with suppress(OSError, Image.DecompressionBombError):
        comment: bytes = Image.open(io.BytesIO(jpeg), formats=["JPEG"]).info.get("comment", b"")
        return comment.decode(errors="replace") or None
    return None


def decode(data: bytes) -> np.ndarray:
    from PIL import Image

    return np.array(Image.open(io.BytesIO(data), formats=["JPEG"]).convert("RGB"))


def jpeg(pixels: np.ndarray, shown_size: tuple[int, int], privacy: Sequence[Region] = ()) -> bytes:
    """From the tower's pixels, at the camera's own aspect. `privacy` is for regions that are newer than they are."""
    masked = pixels.copy()
    black_out(masked, privacy)
    return encode(masked, fitted(shown_size, _LIVE_SIDE))
