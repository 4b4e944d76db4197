"""Work by the patch, from a camera's pictures to its records."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import weather
from rig.inside import Inside
from rig.made import relative_error
from stillskip.models import Checkpoint
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.device.patches import PatchLedger
from stillskip.pipeline.messages import CellChange


def walk(seconds):
    """A thin figure that stands on the corner of four cells at every step, and has gone by 5 s."""
    return (48 + 64 * round(2 * seconds), 350, 32, 70) if 1 <= seconds < 3.5 else None


@pytest.fixture(scope="module")
def pictures():
    return list(weather.filmed(weather.thing(weather.yard(), walk, (240, 230, 220)), 6, sigma=0))


def played(model, pictures, overlap=False, **settings):
    inside = Inside(Encoder(Checkpoint(model), "cpu", "float32"), overlap)
    each = inside.add(ratio=0, steps=len(pictures), background=False, **settings).put(*pictures)
    (record,) = each.finish()
    return record, each.health.counts["cells_recomputed"]


def test_a_small_figure_is_in_its_cells_and_leaves_exact_rows_behind(tiny, pictures):
    (ours, _), (dense, _) = played(tiny(), pictures), played(tiny(), pictures, reuse=False)
    assert np.array_equal(ours.frame(len(pictures) - 1), dense.frame(len(pictures) - 1))
    for step in range(2, 7):
        under = weather.cells_under((48 + 64 * step, 350, 32, 70))
        moved_on = relative_error(ours.frame(1)[under], dense.frame(step)[under])
        assert relative_error(ours.frame(step)[under], dense.frame(step)[under]) < moved_on / 4


def test_only_the_patches_under_a_figure_must_be_recomputed(tiny, pictures, monkeypatch):
    monkeypatch.setattr("stillskip.pipeline.device.patches.DRIFT_ALLOWED", 1e9)
    walking, cost = played(tiny(), pictures[:7])
    assert cost - 64 < sum(walking.meta["changed"][1:]) * 0.6


def test_the_choice_does_not_depend_on_when_a_gpu_reports(tiny, pictures, monkeypatch):
    monkeypatch.setattr("stillskip.pipeline.device.patches.DRIFT_ALLOWED", 0.3)
    assert played(tiny(), pictures, overlap=True)[0].hash == played(tiny(), pictures)[0].hash


def test_moving_background_puts_up_with_more_drift():
    none, leaves = np.zeros((2, 2), bool), np.array([[True, True], [False, False]])
    chosen = PatchLedger(4, 16).choose(CellChange(none, none, drift=1, patient=leaves), hurried=False)
    assert chosen.sum(1).tolist() == [0, 0, 16, 16]


@given(st.integers(0, 99), st.floats(0.01, 0.3))
def test_heavy_patches_are_refreshed_more_often_and_none_is_left_for_ever(seed, drift):
    lengths = np.random.default_rng(seed).lognormal(0, 0.8, (4, 16)).astype(np.float32)
    ledger, first_cell = PatchLedger(4, 16), np.arange(4).reshape(2, 2) == 0
    forced, counts = np.arange(64).reshape(4, 16) == 0, np.zeros((4, 16))
    ledger.note_outputs(np.arange(64), lengths.ravel())
    for _ in range(200):
        chosen = ledger.choose(CellChange(first_cell, first_cell, patches=forced, drift=drift), hurried=False)
        assert chosen[0, 0]
        ledger.note_step(np.flatnonzero(chosen), drift)
        counts += chosen
    by_length = np.take_along_axis(counts, lengths.argsort(1), 1)[1:]
    assert (by_length[:, -1] > by_length[:, 0]).all()
    assert counts.min() >= 1
