"""The Triton kernels against their torch references. Runs on a GPU, or as a script in Triton's interpreter."""

import sys
from unittest.mock import patch

import numpy as np
import torch
from stillskip.device.batch import TorchRunner
from stillskip.device.encoder import Encoder
from stillskip.device.graphs import GraphRunner
from stillskip.models import Checkpoint
from stillskip_kernels import evs, triton_evs

from rig.made import relative_error, rows_of, update


def check_evs_score(device):
    torch.manual_seed(0)
    for width, dtype in [(7, torch.float32), (960, torch.bfloat16), (2500, torch.float16)]:
        a, b = torch.randn(2, 9, width, device=device).to(dtype)
        b[3], a[5], a[7] = a[3], 0, 0
        b[7] = 0
        ours, places = torch.empty(9, device=device), torch.arange(9, device=device)
        triton_evs.pair_distances(torch.cat([b, a]), places + 9, places, ours)
        torch.testing.assert_close(ours, evs.cosine_distance(a, b), atol=2e-6, rtol=0)
        assert ours[3] == 0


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
            updates.append(update(packed, own, frames, cells))
            plain.submit([update(plain, other, frames, cells)])
        packed.submit(updates).answers()
        for own, other, each in zip(ours, theirs, updates, strict=True):
            error = relative_error(rows_of(packed, own)[each.cells], rows_of(plain, other)[each.cells])
            assert error < tolerance, (model, share, error)


if __name__ == "__main__":
    check_evs_score("cpu")
    for folder in sys.argv[1:]:
        check_packed_batches(folder, "cpu")
    print("kernels agree")
