"""The change detector, on generated scenes with noise, through the encoder's own path."""

import numpy as np
import pytest
from rig.made import step
from stillskip.bench import scenes
from stillskip.device.encoder import Encoder
from stillskip.models import Checkpoint


class Scene:
    def __init__(self, encoder, sigma=3, seed=0):
        self.base = np.asarray(scenes.backdrop().resize((512, 512)), np.float32) * 0.7 + 20
        self.encoder, self.track, self.sigma = encoder, encoder.track(512, 512), sigma
        self.random, self.seconds = np.random.default_rng(seed), 0.0

    def show(self, picture=None, **options):
        """The recomputed cells, as [row, column]."""
        picture = self.base if picture is None else picture
        noise = self.random.standard_normal(picture.shape, np.float32) * self.sigma
        self.seconds += 0.5
        pixels = np.clip(picture + noise + 0.5, 0, 255).astype(np.uint8)[None]
        return step(self.encoder, self.track, pixels, self.seconds, **options).reshape(8, 8)

    def settle(self, steps=6):
        assert self.show().all()
        assert sum(self.show().sum() for _ in range(steps)) == 0
        return self

    def with_box(self, x, y, side=16, levels=12):
        picture = self.base.copy()
        picture[y : y + side, x : x + side] += levels
        return picture


@pytest.fixture(scope="module")
def encoder(tiny):
    return Encoder(Checkpoint(tiny()), "cpu", "float32")


@pytest.mark.parametrize("sigma", [0, 3, 8])
@pytest.mark.parametrize(("x", "y", "levels"), [(24, 24, 12), (120, 376, 12), (313, 250, -12), (447, 301, 12)])
def test_a_small_dim_object_is_seen_and_noise_is_not(encoder, sigma, x, y, levels):
    scene = Scene(encoder, sigma).settle()
    cells = scene.show(scene.with_box(x, y, levels=levels))
    assert cells[y // 64 : (y + 15) // 64 + 1, x // 64 : (x + 15) // 64 + 1].sum() == cells.sum() > 0


def test_an_object_that_creeps_adds_up(encoder):
    scene = Scene(encoder)
    scene.show(scene.with_box(70, 400))
    assert 2 <= sum(scene.show(scene.with_box(70 + n, 400))[6, 1] for n in range(1, 30)) <= 8


@pytest.mark.parametrize("whole", [True, False])
def test_a_fade_of_one_level_per_step_is_encoded(encoder, whole):
    scene = Scene(encoder).settle()
    seen = [scene.show(scene.with_box(0, 0, 512 if whole else 128, -n))[:2, :2] for n in range(1, 13)]
    assert np.any(seen, axis=0).all()


def test_brief_exposure_is_let_pass_and_a_lasting_or_large_one_is_not(encoder):
    scene = Scene(encoder).settle()
    assert [scene.show(scene.base * gain).sum() for gain in (0.92, 0.93, 1, 1)] == [0, 0, 0, 0]
    assert scene.show(scene.with_box(100, 400) * 0.92).sum() == 1
    assert np.any([scene.show(scene.base * 0.92) for _ in range(5)], axis=0).all()
    assert scene.show(scene.base * 0.1).all()


def test_each_cell_learns_its_own_noise(encoder):
    scene = Scene(encoder).settle()

    def swaying():
        picture = scene.base.copy()
        picture[136:184, 328:376] += scene.random.uniform(-9, 9, (6, 6, 1)).repeat(8, 0).repeat(8, 1)
        return picture

    fired = [scene.show(swaying())[2, 5] for _ in range(40)]
    assert (sum(fired[:8]) >= 6, sum(fired[-16:])) == (True, 0)
    assert scene.show(swaying() + scene.with_box(100, 400) - scene.base)[6, 1]


def test_no_cell_remembers_something_that_has_left(encoder):
    scene = Scene(encoder).settle()
    for _ in range(4):
        scene.show(scene.with_box(270, 380, 40, 70))
    assert np.any([scene.show(), scene.show()], axis=0).all()


def test_a_smear_that_outlasts_the_ghost_is_cleared_too(encoder):
    scene = Scene(encoder).settle()
    scene.show(scene.with_box(192, 192, 192, 70))
    smeared = scene.base.copy()
    smeared[:256] += 3  # too little to count as a change
    assert scene.show(smeared + scene.with_box(192, 192, 64, 70) - scene.base).sum() >= 8
    assert np.any([scene.show(smeared), scene.show(smeared)], axis=0).all()
    smeared = scene.base.copy()
    smeared[256:] += 3
    assert np.any([scene.show(smeared) for _ in range(5)], axis=0).all()


def test_staleness_is_bounded(encoder):
    scene = Scene(encoder)
    assert [int(scene.show(max_stale_s=2).sum()) for _ in range(9)] == [64, 0, 0, 0, 64, 0, 0, 0, 64]


def test_an_ignored_region_triggers_nothing(encoder):
    scene = Scene(encoder)
    scene.track.ignore([(0.1, 0.1, 0.4, 0.2)])
    scene.settle()
    assert scene.show(scene.with_box(60, 55, 40, 80)).sum() == 0
    assert scene.show(scene.with_box(70, 110))[1, 1]  # the rest of the same cell still counts
