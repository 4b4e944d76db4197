"""Chooses the pictures that search should know: of every few seconds the most novel one, if it is novel at all."""

import base64
import io
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from PIL import Image

from stillskip.archive.segmenter import Position
from stillskip.records import Jpeg
from stillskip.units import NS

_SIZE = (48, 27)
_WINDOW_NS = 4 * NS
_AGAIN_NS = 3600 * NS  # so that a search in any hour finds what stood there all day
_LEVELS = 20  # of 255, by which a pixel of the thumbnail must differ
_NOVEL = 0.005  # the share of such pixels
_REMEMBERED = 32


def _thumbnail(picture: Jpeg) -> np.ndarray | None:
    try:
        image = Image.open(io.BytesIO(picture.data), formats=["JPEG"])
        image.draft("L", _SIZE)
        return np.asarray(image.convert("L").resize(_SIZE, Image.Resampling.BOX)).ravel()
    except (OSError, Image.DecompressionBombError):
        return None


def _novelty(thumbnail: np.ndarray, known: Sequence[np.ndarray]) -> float:
    """Against the nearest of them. A change of exposure alone is none."""
    if not known:
        return 1
    differences = np.array(known, np.int16) - thumbnail
    levelled = differences - np.median(differences, axis=1, keepdims=True)
    return float((np.abs(levelled) > _LEVELS).mean(1).min())


def novel_pictures(pictures: Sequence[Jpeg], position: Position) -> list[Jpeg]:
    """The last of them is noted in `position`."""
    known = [np.frombuffer(base64.b64decode(position.indexed), np.uint8)] if position.indexed else []
    chosen = []
    for _, window in groupby(pictures, lambda picture: picture.time_ns // _WINDOW_NS):
        readable = [(picture, thumbnail) for picture in window if (thumbnail := _thumbnail(picture)) is not None]
        if not readable:
            continue
        picture, thumbnail = max(readable, key=lambda pair: _novelty(pair[1], known))
        if _novelty(thumbnail, known) >= _NOVEL or abs(picture.time_ns - position.indexed_ns) > _AGAIN_NS:
            chosen.append(picture)
            known = [*known[-_REMEMBERED:], thumbnail]
            position.indexed_ns, position.indexed = picture.time_ns, base64.b64encode(thumbnail.tobytes()).decode()
    return chosen
