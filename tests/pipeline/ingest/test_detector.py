"""The change detector, on generated scenes with noise, through an ingest process's own path."""

import numpy as np
import pytest
from rig.inside import picture_of
from rig.made import camera
from stillskip.bench import scenes
from stillskip.models import family_named
from stillskip.pipeline.ingest.motion.samples import Sampler
from stillskip.pipeline.ingest.stepper import Comparison
from stillskip.records.geometry import Geometry


class Scene:
    def __init__(self, sigma=3, seed=0, max_stale=1e9, **settings):
        self.base = np.asarray(scenes.backdrop().resize((512, 512)), np.float32) * 0.7 + 20
        self.camera, self.sigma = camera("file.mp4", max_stale=max_stale, **settings), sigma
        self.comparison = Comparison(self.camera, family_named("smolvlm"), (512, 512), 1, Geometry(self.camera.name))
        self.random, self.seconds = np.random.default_rng(seed), 0.0

    def taken(self, picture):
        noise = self.random.standard_normal(picture.shape, np.float32) * self.sigma
        return picture_of(np.clip(picture + noise + 0.5, 0, 255).astype(np.uint8))

    def show(self, picture=None):
        """The recomputed cells, as [row, column]."""
        self.seconds += 0.5
        change = self.comparison.examine(
            [self.taken(self.base if picture is None else picture)], self.seconds, self.camera
        )
        return change.recompute if change else np.zeros((8, 8), bool)

    def settle(self, steps=6):
        assert self.show().all()
        assert sum(self.show().sum() for _ in range(steps)) == 0
        return self

    def with_box(self, x, y, side=16, levels=12):
        picture = self.base.copy()
        picture[y : y + side, x : x + side] += levels
        return picture


@pytest.mark.parametrize("sigma", [0, 3, 8])
@pytest.mark.parametrize(("x", "y", "levels"), [(24, 24, 12), (120, 376, 12), (313, 250, -12), (447, 301, 12)])
def test_a_small_dim_object_is_seen_and_noise_is_not(sigma, x, y, levels):
    scene = Scene(sigma).settle()
    cells = scene.show(scene.with_box(x, y, levels=levels))
    assert cells[y // 64 : (y + 15) // 64 + 1, x // 64 : (x + 15) // 64 + 1].sum() == cells.sum() > 0


def test_an_object_that_creeps_adds_up():
    scene = Scene()
    scene.show(scene.with_box(70, 400))
    assert 2 <= sum(scene.show(scene.with_box(70 + n, 400))[6, 1] for n in range(1, 30)) <= 8


@pytest.mark.parametrize("whole", [True, False])
def test_a_fade_of_one_level_per_step_is_encoded(whole):
    scene = Scene().settle()
    seen = [scene.show(scene.with_box(0, 0, 512 if whole else 128, -n))[:2, :2] for n in range(1, 13)]
    assert np.any(seen, axis=0).all()


def test_brief_exposure_is_let_pass_and_a_lasting_or_large_one_is_not():
    scene = Scene(background=False).settle()
    assert [scene.show(scene.base * gain).sum() for gain in (0.92, 0.93, 1, 1)] == [0, 0, 0, 0]
    assert scene.show(scene.with_box(100, 400) * 0.92).sum() == 1
    assert np.any([scene.show(scene.base * 0.92) for _ in range(5)], axis=0).all()
    assert scene.show(scene.base * 0.1).all()


def test_each_cell_learns_its_own_noise():
    scene = Scene(background=False).settle()

    def swaying():
        picture = scene.base.copy()
        picture[136:184, 328:376] += scene.random.uniform(-9, 9, (6, 6, 1)).repeat(8, 0).repeat(8, 1)
        return picture

    fired = [scene.show(swaying())[2, 5] for _ in range(40)]
    assert (sum(fired[:8]) >= 6, sum(fired[-16:])) == (True, 0)
    assert scene.show(swaying() + scene.with_box(100, 400) - scene.base)[6, 1]


def test_no_cell_remembers_something_that_has_left():
    scene = Scene().settle()
    for _ in range(4):
        scene.show(scene.with_box(270, 380, 40, 70))
    assert np.any([scene.show(), scene.show()], axis=0).all()


def test_a_smear_that_outlasts_the_ghost_is_cleared_too():
    scene = Scene().settle()
    scene.show(scene.with_box(192, 192, 192, 70))
    smeared = scene.base.copy()
    smeared[:256] += 3  # too little to count as a change
    assert scene.show(smeared + scene.with_box(192, 192, 64, 70) - scene.base).sum() >= 8
    assert np.any([scene.show(smeared), scene.show(smeared)], axis=0).all()
    smeared = scene.base.copy()
    smeared[256:] += 3
    assert np.any([scene.show(smeared) for _ in range(5)], axis=0).all()


def test_staleness_is_bounded():
    scene = Scene(max_stale=2)
    assert [int(scene.show().sum()) for _ in range(9)] == [64, 0, 0, 0, 64, 0, 0, 0, 64]


def test_an_ignored_region_triggers_nothing():
    scene = Scene(ignore=[(0.1, 0.1, 0.4, 0.2)]).settle()
    assert scene.show(scene.with_box(60, 55, 40, 80)).sum() == 0
    assert scene.show(scene.with_box(70, 110))[1, 1]  # the rest of the same cell still counts


def test_comparing_two_keyframes_changes_nothing():
    looked, plain = Scene().settle(), Scene().settle()
    box, other = looked.with_box(100, 400), Scene(seed=1)
    for later, differ in ((other.base, False), (box, True), (other.base * 0.8, True)):
        assert looked.comparison.differ(other.taken(other.base), other.taken(later)) == differ
    for picture in (None, box, box, None, None):
        assert (looked.show(picture) == plain.show(picture)).all()


@pytest.mark.parametrize("cell", [28, 32, 64])
def test_scores_follow_their_formula(cell):
    random, side = np.random.default_rng(cell), cell // 4
    small = random.integers(0, 256, (2, 2 * side, 3 * side, 3), np.uint8)
    sampler = Sampler((3 * cell, 2 * cell), cell, ())
    earlier, now = (sampler(picture_of(each)) for each in small)
    for number, score in enumerate(now.scores(earlier)):
        row, column = divmod(number, 3)
        e, s = small[:, row * side : (row + 1) * side, column * side : (column + 1) * side].astype(float)
        apart = np.abs(s - e * (s.mean((0, 1)) + 1) / (e.mean((0, 1)) + 1))
        windows = [apart[y : y + 2, x : x + 2].mean((0, 1)) for y in range(side - 1) for x in range(side - 1)]
        assert score == pytest.approx(np.max(windows), abs=1e-3)
