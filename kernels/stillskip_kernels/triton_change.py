"""The change score in Triton, one program per cell. The reference and the formula are in `change`."""

import torch
import triton
import triton.language as tl


@triton.jit
def _score(now: tl.tensor, mean: tl.tensor, earlier: tl.tensor, SIDE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    y = tl.arange(0, BLOCK)[:, None]
    x = tl.arange(0, BLOCK)[None, :]
    gain = (mean + 1) / (tl.sum(earlier) / (SIDE * SIDE) + 1)
    # Products with a two-diagonal matrix add up every 2x2 window.
    pairs = (((x == y) | (x == y + 1)) & (y < SIDE - 1)).to(tl.float32)
    rows = tl.dot(pairs, tl.abs(now - earlier * gain), input_precision="ieee")
    return tl.max(tl.dot(rows, tl.trans(pairs), input_precision="ieee")) / 4


@triton.jit
def change_scores_kernel(
    pixels: tl.tensor,
    watched: tl.tensor,
    encoded: tl.tensor,
    previous: tl.tensor,
    samples: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0)
    columns = width // (4 * SIDE)
    y = tl.arange(0, BLOCK)[:, None]
    x = tl.arange(0, BLOCK)[None, :]
    inside = (y < SIDE) & (x < SIDE)
    corner = ((cell // columns * SIDE + y) * 4 * width + (cell % columns * SIDE + x) * 4) * 3
    weight = tl.load(watched + (cell * SIDE + y) * SIDE + x, mask=inside, other=0) / 16
    drift = 0.0
    motion = 0.0
    for channel in range(CHANNELS):
        plane = pixels + channel // 3 * height * width * 3 + channel % 3 + corner
        now = tl.zeros([BLOCK, BLOCK], tl.float32)
        for i in tl.static_range(16):
            now += tl.load(plane + (i // 4 * width + i % 4) * 3, mask=inside, other=0).to(tl.float32)
        now *= weight
        mean = tl.sum(now) / (SIDE * SIDE)
        at = ((cell * CHANNELS + channel) * SIDE + y) * SIDE + x
        drift = tl.maximum(drift, _score(now, mean, tl.load(encoded + at, inside, 0), SIDE, BLOCK))
        motion = tl.maximum(motion, _score(now, mean, tl.load(previous + at, inside, 0), SIDE, BLOCK))
        tl.store(samples + at, now, mask=inside)
        tl.store(out + cell * (2 + CHANNELS) + 2 + channel, mean)
    tl.store(out + cell * (2 + CHANNELS), drift)
    tl.store(out + cell * (2 + CHANNELS) + 1, motion)


def change_scores(
    pixels: torch.Tensor, watched: torch.Tensor, encoded: torch.Tensor, previous: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    cells, channels, side, _ = encoded.shape
    samples = torch.empty_like(encoded)
    out = encoded.new_empty(cells, 2 + channels)
    block = max(16, triton.next_power_of_2(side))
    with torch.cuda.device_of(pixels):
        change_scores_kernel[(cells,)](
            pixels, watched, encoded, previous, samples, out, *pixels.shape[1:3], channels, side, block
        )
    return samples, out
