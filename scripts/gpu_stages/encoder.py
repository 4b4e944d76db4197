"""The encoder alone at full size, from 1 to 256 tiles, beside plain torch; and where a full batch spends its time."""

import sys
import time
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from rig.made import relative_error, rows_of
from stillskip.bench.measure import timed
from stillskip.models import Checkpoint
from stillskip.models.cells import cell_shape
from stillskip.pipeline.device.batch import TorchRunner
from stillskip.pipeline.device.encoder import Encoder, Track, Update
from stillskip_kernels.triton_attention import TILE

from gpu_stages import DEVICE, REHEARSAL, TOWERS, emit, model

SIZES = (1, 4) if REHEARSAL else (1, 4, 16, 64, 256)
_TILES_PER_CAMERA = 4  # about a quarter of a picture, as in a busy room
_TOLERANCE = 0.05  # between two runners that both round to half width


def encode(encoder: Encoder, updates: Sequence[Update]) -> None:
    encoder.submit(updates).answers()


def batch_of(encoder: Encoder, tracks: Sequence[Track], picture: np.ndarray, tiles: int) -> list[Update]:
    cameras = max(1, tiles // _TILES_PER_CAMERA)
    cells = np.arange(tiles // cameras * TILE // encoder.tower.per_cell)
    return [Update(track, picture, cells) for track in tracks[:cameras]]


def profile(encoder: Encoder, updates: Sequence[Update]) -> dict[str, float]:
    """Milliseconds, of the kernels that take the most."""
    activity = torch.profiler.ProfilerActivity.CPU if REHEARSAL else torch.profiler.ProfilerActivity.CUDA
    with torch.profiler.profile(activities=[activity]) as profiler:
        encode(encoder, updates)
    spent = {
        event.key[:100]: event.self_cpu_time_total if REHEARSAL else event.self_device_time_total
        for event in profiler.key_averages()
    }
    return {name: round(spent[name] / 1000, 3) for name in sorted(spent, key=spent.__getitem__, reverse=True)[:12]}


def measure(tower: str) -> float:
    """Returns the largest error."""
    checkpoint, started = Checkpoint(model(tower)), time.monotonic()
    encoder = Encoder(checkpoint, DEVICE)
    emit(tower=tower, start_s=round(time.monotonic() - started, 1), runner=type(encoder.runner).__name__)
    family, ours, plain = encoder.family, encoder.runner, TorchRunner(encoder.tower)
    size = family.frame_size(768, 432, 8 * family.frames_per_step, 6_000_000)
    before, after = np.random.default_rng(0).integers(0, 256, (2, *cell_shape(family, size)), np.uint8)
    cameras = SIZES[-1] // _TILES_PER_CAMERA
    tracks = [encoder.track((size[1] // family.cell, size[0] // family.cell)) for _ in range(cameras)]
    for track in tracks:
        encode(encoder, [Update(track, before, np.arange(track.grid.cells))])

    errors = []
    for tiles in SIZES:
        updates, seconds, rows = batch_of(encoder, tracks, after, tiles), [], []
        for encoder.runner in (ours, plain):
            seconds.append(min(timed(partial(encode, encoder, updates), encoder.device) for _ in range(4)))
            rows.append(rows_of(encoder, updates[-1].track)[: len(updates[-1].cells)])
        flops = sum(len(update.cells) for update in updates) * encoder.tower.flops_per_cell(tracks[0].grid)
        errors.append(relative_error(*rows))
        times = {"ms": round(1000 * seconds[0], 3), "torch_ms": round(1000 * seconds[1], 3)}
        emit(tower=tower, tiles=tiles, **times, tflops=round(flops / seconds[0] / 1e12, 3), error=round(errors[-1], 5))
    encoder.runner = ours
    emit(tower=tower, tiles=SIZES[-1], kernel_ms=profile(encoder, updates))
    return float(np.max(errors))


if __name__ == "__main__":
    worst = float(np.max([measure(tower) for tower in TOWERS]))
    sys.exit(0 if worst < _TOLERANCE else f"the kernels differ from plain torch by {worst:.3f}")
