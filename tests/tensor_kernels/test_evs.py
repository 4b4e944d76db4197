import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import shared
from stillskip.models.budget import retained
from stillskip_kernels import compute_retained_tokens_count, compute_retention_mask


def test_masks_equal_the_engines():
    vectors = np.load(shared("evs-vectors.npz"))
    cases = sorted({name.partition("_")[0] for name in vectors})
    assert len(cases) == 12
    for case in cases:
        embeds, size, merge, q, mask = (vectors[f"{case}_{part}"] for part in ("embeds", "thw", "merge", "q", "mask"))
        ours = compute_retention_mask(torch.from_numpy(embeds), torch.from_numpy(size), int(merge), float(q))
        assert ours.tolist() == mask.ravel().tolist(), case


def test_the_count_truncates_in_float64():
    assert compute_retained_tokens_count((10, 16, 16), 2, 0.8) == 127
    assert compute_retained_tokens_count((4, 8, 8), 1, 0.9) == 64


def test_equal_rows_tie_and_the_lower_index_wins():
    video = torch.randn(1, 6, 960, generator=torch.Generator().manual_seed(0)).bfloat16().expand(4, 6, 960)
    assert compute_retention_mask(video, (4, 2, 3), 1, 0.5).tolist() == [True] * 12 + [False] * 12


@given(
    st.tuples(st.integers(1, 6), st.integers(1, 4), st.integers(1, 4)),
    st.integers(1, 3),
    st.floats(0, 0.999),
    st.integers(0, 99),
)
def test_the_first_step_and_the_highest_scores_are_kept(grid, merge, q, seed):
    video = torch.randn(*grid, 5, generator=torch.Generator().manual_seed(seed))
    size = (grid[0], grid[1] * merge, grid[2] * merge)
    mask = compute_retention_mask(video.flatten(0, 2), size, merge, q, flatten_output=False)
    assert mask.shape == grid
    assert mask[0].all()
    assert mask.sum() == compute_retained_tokens_count(size, merge, q) == retained(grid, q)
    scores = 1 - torch.cosine_similarity(video[1:].double(), video[:-1].double(), dim=-1)
    assert min(scores[mask[1:]].tolist(), default=9) >= max(scores[~mask[1:]].tolist(), default=0) - 1e-6


@pytest.mark.parametrize(
    ("rows", "size", "merge", "q", "message"),
    [
        (torch.ones(7, 4), (2, 2, 2), 1, 0.5, "shape"),
        (torch.ones(0, 4), (0, 2, 2), 1, 0.5, "empty"),
        (torch.ones(8, 4), (2, 2), 1, 0.5, "three integers"),
        (torch.ones(8, 4), (2, 2, 2), 0, 0.5, "positive integer"),
        (torch.ones(8, 4), (2, 2, 2), 1.5, 0.5, "positive integer"),
        (torch.ones(8, 4), (2, 4, 4), 3, 0.5, "does not divide"),
        *((torch.ones(8, 4), (2, 2, 2), 1, q, r"\[0, 1\)") for q in (1, -0.1, float("nan"))),
        (torch.full((8, 4), float("inf")), (2, 2, 2), 1, 0.5, "non-finite"),
    ],
)
def test_bad_input_is_named(rows, size, merge, q, message):
    with pytest.raises(ValueError, match=message):
        compute_retention_mask(rows, size, merge, q)
