"""Scales only the chosen cells of a picture, to the same pixels that FFmpeg gives for the whole of it."""

import ctypes
import math

import av
import numpy as np

from stillskip.pipeline.ingest.compiled.filters import GROUP, Filter, impulse_period, measure_filters
from stillskip.pipeline.ingest.compiled.library import address
from stillskip.pipeline.ingest.picture import Picture

_FORMATS = {f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (420, 422, 444)}
_BT601, _BT709 = (0.299, 0.114), (0.2126, 0.0722)  # the shares of red and blue in luma
_LUMA_SHARES = {1: _BT709, 2: _BT601, 5: _BT601, 6: _BT601}  # by FFmpeg's number for the colour space
_FULL_RANGE = 2
_TABLE_BITS, _MATRIX_BITS = 16, 13


class _Filter(ctypes.Structure):
    """A `Filter`, as the C code takes it."""

    _fields_ = (("taps", ctypes.c_int32), ("firsts", ctypes.c_void_p), ("weights", ctypes.c_void_p))


class _Conversion(ctypes.Structure):
    """All that the C code needs to scale one stream's pictures and convert them to RGB."""

    _fields_ = (("filters", _Filter * 4), ("black", ctypes.c_int32), ("matrix", ctypes.c_int32 * 5))


def _colour_matrix(frame: av.VideoFrame) -> tuple[int, tuple[int, ...]]:
    """The level of black, and the factors for luma, red by V, green by U and by V, and blue by U."""
    red, blue = _LUMA_SHARES[frame.colorspace]
    green, full = 1 - red - blue, frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    black, luma, chroma = (0, 1.0, 1.0) if full else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
    factors = luma, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    # FFmpeg rounds twice: to the bits of its tables, and then, with halves going up, to those of the matrix.
    tabled = [round(factor * 2**_TABLE_BITS) for factor in factors]
    return black, tuple(math.floor(factor / 2 ** (_TABLE_BITS - _MATRIX_BITS) + 0.5) for factor in tabled)


def layout_of(picture: Picture) -> tuple[object, ...]:
    """Pictures of one stream that are alike in this can share a `CellScaler`."""
    frame = picture.frame
    colours = frame.format.name, frame.colorspace, frame.color_range
    return frame.width, frame.height, *colours, picture.interlaced, picture.orientation, picture.size


def can_scale_cells(picture: Picture) -> bool:
    frame = picture.frame
    if picture.interlaced or frame.format.name not in _FORMATS or frame.colorspace not in _LUMA_SHARES:
        return False
    axes = zip((frame.width, frame.height), picture.orientation.coded_size(picture.size), strict=True)
    return all(inputs // 2 >= impulse_period(inputs, outputs) + GROUP for inputs, outputs in axes)


class CellScaler:
    """A scaler for pictures like one for which `can_scale_cells` holds."""

    def __init__(self, library: ctypes.CDLL, like: Picture, flags: int, cell: int) -> None:
        self._library, self._cell = library, cell
        self._width, self._height = like.orientation.coded_size(like.size)
        self._filters: list[Filter] = [  # C is given their addresses
            *measure_filters(like.frame, self._width, down=False, flags=flags),
            *measure_filters(like.frame, self._height, down=True, flags=flags),
        ]
        filters = tuple((each.weights.shape[1], address(each.firsts), address(each.weights)) for each in self._filters)
        self._conversion = _Conversion(filters, *_colour_matrix(like.frame))

    def rgb(self, picture: Picture, cells: np.ndarray) -> np.ndarray:
        """uint8 `[H, W, 3]`, turned but not masked. Only the `cells`, bool `[h, w]`, hold any of the picture."""
        chosen = np.ascontiguousarray(picture.orientation.undo(cells))
        pixels = np.empty((self._height, self._width, 3), np.uint8)
        sources = np.array([(plane.buffer_ptr, plane.line_size) for plane in picture.frame.planes], np.int64)
        conversion = ctypes.byref(self._conversion)
        self._library.scale_cells(
            address(pixels), address(sources), conversion, address(chosen), *chosen.shape, self._cell
        )
        return picture.orientation.apply(pixels)
