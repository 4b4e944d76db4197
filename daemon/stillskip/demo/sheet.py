"""The demo's picture: one clip, step by step, with what was recomputed and what was kept."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from stillskip.pipeline.messages import View
from stillskip.records import Record

_WIDTH, _GAP, _LABEL, _COLUMNS = 300, 8, 24, 4
_PAPER, _INK, _RECOMPUTED = (22, 26, 32), (226, 230, 236), (255, 176, 32)


def _tile(view: View, kept: np.ndarray) -> Image.Image:
    assert view.pixels is not None
    size = _WIDTH, min(2 * _WIDTH, max(1, round(_WIDTH * view.source_size[1] / view.source_size[0])))
    picture = Image.fromarray(view.pixels).resize(size, Image.Resampling.LANCZOS)
    mask = Image.fromarray(kept.astype(np.uint8) * 255).resize(size, Image.Resampling.NEAREST)
    tile = Image.composite(picture, picture.convert("L").point(lambda level: level * 0.35).convert("RGB"), mask)
    draw, (rows, columns) = ImageDraw.Draw(tile), kept.shape
    across, down = size[0] / columns, size[1] / rows
    for row, column in np.argwhere(view.recomputed).tolist():
        draw.rectangle((column * across, row * down, (column + 1) * across, (row + 1) * down), outline=_RECOMPUTED)
    return tile


def draw_sheet(record: Record, views: Mapping[float, View]) -> Image.Image:
    kept = np.zeros(record.total, bool)
    kept[record.index] = True
    steps = [
        (pts, views[pts], mask) for pts, mask in zip(record.pts, kept.reshape(record.grid), strict=True) if pts in views
    ][:16]
    tiles = [_tile(view, mask) for _, view, mask in steps]
    across, down = _WIDTH + _GAP, tiles[0].height + _LABEL + _GAP
    sheet = Image.new("RGB", (across * _COLUMNS + _GAP, down * -(-len(tiles) // _COLUMNS) + _LABEL + 2 * _GAP), _PAPER)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    legend = "In colour: tokens published.   Grey: tokens dropped.   Outlined: cells that the encoder recomputed."
    draw.text((_GAP, _GAP), legend, _INK, font)
    for n, (tile, (pts, view, mask)) in enumerate(zip(tiles, steps, strict=True)):
        x, y = _GAP + n % _COLUMNS * across, _LABEL + 2 * _GAP + n // _COLUMNS * down
        sheet.paste(tile, (x, y))
        label = f"{pts:.1f} s   {mask.sum()} kept   {view.recomputed.sum()} recomputed"
        draw.text((x, y + tile.height + 3), label, _INK, font)
    return sheet
