"""The Triton kernels against their torch references. Runs on a GPU, or as a script in Triton's interpreter."""

import sys
from unittest.mock import patch

import numpy as np
import torch
from stillskip.models import Checkpoint
from stillskip.pipeline.device.batch import TorchRunner
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.device.graphs import GraphRunner
from stillskip_kernels import attention, evs, triton_attention, triton_evs

from rig.made import relative_error, rows_of, update


def check_evs_score(device):
    torch.manual_seed(0)
    for width, dtype in [(7, torch.float32), (960, torch.bfloat16), (2500, torch.float16)]:
        a, b = torch.randn(2, 9, width, device=device).to(dtype)
        b[3], a[5], a[7] = a[3], 0, 0
        b[7] = 0
        ours = torch.empty(9, device=device)
        triton_evs.neighbour_distances(torch.cat([b, a]), 9, ours)
        torch.testing.assert_close(ours, evs.cosine_distance(a, b), atol=2e-6, rtol=0)
        assert ours[3] == 0


HEADS = {"smolvlm": (12, 64, False, False), "qwen3-vl": (16, 72, True, False), "qwen2.5-vl": (16, 80, True, True)}
"""By tower: its heads, their size, whether it has rotary positions, and whether it has windows."""


def check_head_sizes(device, dtype=torch.float32, tolerance=1e-5):
    """A hundred of a camera's 160 patches attend to its cache, with the towers' own heads."""
    torch.manual_seed(0)
    for heads, dim, rotary, windowed in HEADS.values():
        qkv = torch.randn(128, 3, heads, dim, device=device).to(dtype)
        cache = torch.randn(2, 2, heads, 160, dim, device=device).to(dtype)
        slots, patches = torch.randperm(160)[:100].sort().values, torch.full((128, 3), -1, dtype=torch.int32)
        patches[:100] = torch.stack([slots, slots // 32 * 32, slots // 32 * 32 + 32], 1)
        turns = torch.randn(128, dim // 2, device=device)
        angles = torch.cat([turns.cos(), turns.sin()], 1) if rotary else None

        rotated, expected_cache = qkv[:100].float().clone(), cache[1].float().clone()
        if rotary:
            rotated[:, :2] = attention.rotate(rotated[:, :2], *angles[:100, None, None].chunk(2, -1))
        spans = [(n, n + 1, *patches[n, 1:].tolist()) for n in range(100)] if windowed else [(0, 100, 0, 160)]
        expected = torch.empty(100, heads, dim, device=device)
        attention.cached_attention(rotated, expected_cache, slots.to(device), spans, expected)

        tiles = torch.tensor([[cache.data_ptr(), 160, 160]] * 2, device=device)
        ours = triton_attention.cached_attention(qkv, tiles, patches.to(device), angles, 1, windowed)
        errors = relative_error(ours[:100], expected), relative_error(cache[1], expected_cache)
        assert max(errors) < tolerance, (dim, errors)


def check_packed_batches(model, device, dtype="float32", tolerance=1e-4, shapes=((5, 6), (2, 3))):
    """Cameras of different sizes in one batch, whole and then in part, against float32 torch one camera at a time."""
    with patch.object(Encoder, "_warm_up"):  # which the interpreter takes a minute over
        packed, plain = (Encoder(Checkpoint(model), device, each) for each in (dtype, "float32"))
    assert isinstance(packed.runner, GraphRunner)
    plain.runner, family, random = TorchRunner(plain.tower), plain.family, np.random.default_rng(0)
    ours, theirs = ([encoder.track(shape) for shape in shapes] for encoder in (packed, plain))
    for track in ours:
        track.cache.tensor.fill_(torch.nan)
    for share in (1, 0.3, 0.3):
        updates = []
        for (rows, columns), own, other in zip(shapes, ours, theirs, strict=True):
            size = (family.frames_per_step, rows * family.cell, columns * family.cell, 3)
            frames = random.integers(0, 256, size, np.uint8)
            cells = random.permutation(rows * columns)[: max(1, int(share * rows * columns))]
            patches = None
            if family.by_patch and share < 1:
                patches = np.isin(np.arange(rows * columns), cells)[:, None] & (random.random(family.merge**2) < 0.6)
            updates.append(update(packed, own, frames, cells, patches))
            plain.submit([update(plain, other, frames, cells, patches)])
        packed.submit(updates).answers()
        for own, other, each in zip(ours, theirs, updates, strict=True):
            error = relative_error(rows_of(packed, own)[each.cells], rows_of(plain, other)[each.cells])
            assert error < tolerance, (model, share, error)


if __name__ == "__main__":
    check_evs_score("cpu")
    for folder in sys.argv[1:]:
        check_packed_batches(folder, "cpu")
    print("kernels agree")
