"""The Triton kernels against their torch references. Runs on a GPU, or as a script in Triton's interpreter."""

import sys

import numpy as np
import torch
from stillskip.device.batch import Job, TorchRunner
from stillskip.device.encoder import new_cache
from stillskip.device.graphs import GraphRunner
from stillskip.models import Checkpoint, family_of
from stillskip.models.layers import Precision
from stillskip.models.tower import Tower
from stillskip_kernels import change, evs, triton_change, triton_evs

from rig.made import relative_error


def check_evs_score(device):
    torch.manual_seed(0)
    for width, dtype in [(7, torch.float32), (960, torch.bfloat16), (2500, torch.float16)]:
        a, b = torch.randn(2, 9, width, device=device).to(dtype)
        b[3], a[5], a[7] = a[3], 0, 0
        b[7] = 0
        ours = triton_evs.cosine_distance(a, b)
        torch.testing.assert_close(ours, evs.cosine_distance_reference(a, b), atol=2e-6, rtol=0)
        assert ours[3] == 0


def check_change_score(device):
    torch.manual_seed(0)
    for frames, cell in [(1, 64), (2, 28), (2, 32)]:
        pixels = torch.randint(0, 256, (frames, 2 * cell, 3 * cell, 3), dtype=torch.uint8, device=device)
        earlier = torch.rand(2, 6, 3 * frames, cell // 4, cell // 4, device=device) * 255
        watched = (torch.rand(6, cell // 4, cell // 4, device=device) > 0.2).float()
        expected = change.change_scores_reference(pixels, watched, *earlier)
        torch.testing.assert_close(triton_change.change_scores(pixels, watched, *earlier), expected, atol=2e-3, rtol=0)


@torch.inference_mode()
def check_packed_batches(model, device, dtype=torch.float32, tolerance=1e-4, shapes=((5, 6), (2, 3))):
    """Cameras of different sizes in one batch, whole and then in part, against float32 torch one camera at a time."""
    checkpoint, random = Checkpoint(model), np.random.default_rng(0)
    family, device = family_of(checkpoint), torch.device(device)
    towers = [Tower(checkpoint, family, Precision(device, each, each)) for each in (dtype, torch.float32)]
    packed, plain = GraphRunner(towers[0]), TorchRunner(towers[1])
    grids = [[tower.grid(*shape) for shape in shapes] for tower in towers]
    caches = [
        [new_cache(tower, grid).fill_(torch.nan) for grid in own] for tower, own in zip(towers, grids, strict=True)
    ]
    for share in (1, 0.3, 0.3):
        jobs = [[], []]
        for n, (rows, columns) in enumerate(shapes):
            size = (family.frames_per_step, rows * family.cell, columns * family.cell, 3)
            pixels = torch.from_numpy(random.integers(0, 256, size, np.uint8)).to(device)
            cells = random.permutation(rows * columns)[: max(1, int(share * rows * columns))]
            for side in (0, 1):
                jobs[side].append(Job(grids[side][n], pixels, cells, caches[side][n]))
        for rows, job in zip(packed(jobs[0]), jobs[1], strict=True):
            error = relative_error(rows, plain([job])[0])
            assert error < tolerance, (model, share, error)


if __name__ == "__main__":
    check_evs_score("cpu")
    check_change_score("cpu")
    for folder in sys.argv[1:]:
        check_packed_batches(folder, "cpu")
    print("kernels agree")
