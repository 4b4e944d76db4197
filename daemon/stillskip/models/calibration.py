"""Loads a tower. In int8 it is calibrated on a generated picture, the same at every start, so no data is shipped."""

import numpy as np
import torch
import torch.nn.functional as F
from stillskip_kernels.attention import rotate

from stillskip.models.cells import write_cells
from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family
from stillskip.models.layers import Precision
from stillskip.models.prepared import Packs, prepared
from stillskip.models.tower import COLUMNS, WINDOW_START, AnyTower, Tower


def _picture(width: int, height: int) -> np.ndarray:
    """Shapes of every size."""
    random = torch.Generator().manual_seed(0)
    picture = torch.zeros(1, 3, height, width)
    for side in (3, 5, 9, 16, 33, 64, 128, 512):
        layer = torch.randn(1, 3, side, side, generator=random) * 0.4 + torch.randn(side, side, generator=random)
        picture += F.interpolate(layer, (height, width), mode="bicubic" if side % 3 else "nearest") * (3 / side) ** 0.6
    return (picture[0].permute(1, 2, 0) * 35 + 120).clamp(0, 255).byte().numpy()


def _calibrate(checkpoint: Checkpoint, family: Family, precision: Precision) -> Packs:
    packs: Packs = {}
    tower = Tower(checkpoint, family, precision, packs)
    width, height = family.frame_size(512, 512, 2, None)
    grid = tower.grid(height // family.cell, width // family.cell)
    patches = torch.from_numpy(grid.patches.reshape(-1, COLUMNS))
    pixels = torch.from_numpy(write_cells([_picture(width, height)], family)).flatten(0, 1)
    angles, same_window = tower.angles(patches), patches[:, WINDOW_START, None] == patches[:, WINDOW_START]

    def attend(qkv: torch.Tensor, layer: int, windowed: bool) -> torch.Tensor:
        if angles is not None:
            qkv[:, :2] = rotate(qkv[:, :2], *angles[:, None, None].chunk(2, -1))
        queries, keys, values = qkv.permute(1, 2, 0, 3)[:, None]
        mask = same_window[:, : grid.keys] if windowed else None
        attended = F.scaled_dot_product_attention(queries, keys[:, :, : grid.keys], values[:, :, : grid.keys], mask)
        return attended[0].transpose(0, 1)

    made = tower(F.pad(pixels, (0, 0, 0, tower.register_patches)), patches, grid.added, attend)
    if family.by_patch:
        tower.rows_from(made)
    return packs


def load_tower(checkpoint: Checkpoint, family: Family, precision: Precision) -> AnyTower:
    if not family.has_cache:
        from stillskip.models.transformers_tower import TransformersTower

        return TransformersTower(checkpoint, family, precision)
    if not precision.int8:
        return Tower(checkpoint, family, precision)
    packs = prepared(
        "tower", checkpoint, (family, precision.int8.name), lambda: _calibrate(checkpoint, family, precision)
    )
    return Tower(checkpoint, family, precision, packs)
