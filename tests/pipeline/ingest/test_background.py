"""The learned background, on drawn weather and on real footage, through an ingest process's own path."""

from dataclasses import dataclass

import numpy as np
import pytest
from rig import weather
from rig.inside import picture_of
from rig.made import camera
from rig.weather import cells_under, footage, thing, wind, yard
from stillskip.bench import scenes
from stillskip.models import family_named
from stillskip.pipeline.ingest import detection
from stillskip.pipeline.ingest.motion import canopy, stabilization, thumbnails
from stillskip.pipeline.ingest.picture import Orientation, Picture
from stillskip.pipeline.ingest.stepper import Comparison
from stillskip.records.geometry import Geometry

LEARNED = 20  # steps: ten seconds
COAT = (60, 60, 85)
IN_THE_TREE = (330, 200, 24, 80)


@dataclass
class Seen:
    """Bool `[step, row, column]`."""

    recomputed: np.ndarray
    changed: np.ndarray
    dynamic: np.ndarray

    def cost(self, steps=np.s_[LEARNED:]):
        """The share of cells that were recomputed, and of steps that were idle."""
        return self.recomputed[steps].mean(), 1 - self.recomputed[steps].any((1, 2)).mean()


def examined(pictures, family="smolvlm", size=(512, 512), **settings):
    settings, family = camera("file.mp4", **settings), family_named(family)
    comparison, found = Comparison(settings, family, size, epoch=1, geometry=Geometry(settings.name)), []
    nothing, pictures = np.zeros(comparison.shape, bool), list(pictures)
    for at in range(0, len(pictures), family.frames_per_step):
        change = comparison.examine(pictures[at : at + family.frames_per_step], at / 2, settings)
        found.append((*((change.recompute, change.changed) if change else (nothing, nothing)), comparison.dynamic))
    return Seen(*np.array(found).swapaxes(0, 1))


def watch(scene, seconds, sigma=2, **settings):
    return examined(map(picture_of, weather.filmed(scene, seconds, sigma=sigma)), **settings)


def during(first_s, last_s, box):
    return lambda seconds: box if first_s <= seconds < last_s else None


WEATHER = {
    "wind": lambda seed: wind(yard(seed), seed),
    "a gale": lambda seed: wind(yard(seed), seed, pixels=9),
    "water": lambda seed: weather.water(yard(seed), seed),
    "rain": lambda seed: weather.rain(yard(seed), seed),
    "shake": lambda seed: weather.shake(yard(seed), seed),
    "hard shake": lambda seed: weather.shake(yard(seed), seed, pixels=8, roll=0.004),
    "shake in wind": lambda seed: weather.shake(wind(yard(seed), seed), seed),
    "shake under a clock": lambda seed: weather.clock(weather.shake(yard(seed), seed)),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(WEATHER, 11)))
def test_weather_is_learned_in_ten_seconds_and_a_walker_is_still_seen(seed, name):
    def walker(seconds):
        return (260 + 20 * (seconds - 30), 300, 24, 80) if 30 <= seconds < 40 else None

    seen = watch(thing(WEATHER[name](seed), walker, COAT), 40)
    share, idle = seen.cost(np.s_[LEARNED:60])
    assert (share <= 0.1, idle > 0.5) == (True, True), (share, idle)
    under = [seen.changed[step][cells_under(walker(step / 2))] for step in range(60, 80)]
    assert (all(cells.any() for cells in under), np.concatenate(under).mean() >= 0.9) == (True, True)


NEAR_TREES = {
    "long swings": {"pixels": 55, "leaf": 6},
    "large leaves in gusts": {"pixels": 40, "leaf": 11, "gusty": True},
    "the whole bough": {"pixels": 20, "together": 40},
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(NEAR_TREES, 31)))
def test_near_branches_are_idle_and_hide_nothing(seed, name):
    """These trees were not tuned on."""
    tree = weather.branches(yard(seed), seed, **NEAR_TREES[name])
    things = {
        "a far walker under it": ((300, 225, 14, 36), (35, 40, 35)),
        "a flame in it": ((200, 60, 40, 50), (250, 130, 30)),
        "a dark figure before it": ((100, 20, 150, 160), (35, 40, 35)),
        "one who reaches into it": ((400, 90, 50, 220), (35, 40, 35)),
    }
    for number, (box, colour) in enumerate(things.values()):
        tree = thing(tree, during(30 + 4 * number, 31 + 4 * number, box), colour)
    seen = watch(tree, 44)
    assert seen.cost(np.s_[LEARNED:60])[1] >= 0.5
    for number, (what, (box, _)) in enumerate(things.items()):
        for step in (60 + 8 * number, 62 + 8 * number):  # it comes, and it goes
            assert seen.changed[step][cells_under(box)].mean() >= 0.75, (what, step)


@pytest.mark.parametrize("name", ["room", "fire", "shake", "junction", "fall", "handheld"])
def test_no_real_movement_is_taken_for_branches(name, monkeypatch):
    monkeypatch.setattr(detection, "library", lambda: None)
    pictures = footage(f"{name}.mp4")
    with_canopy = examined(pictures)
    monkeypatch.setattr(canopy.Canopy, "explains", lambda *given: False)
    assert np.array_equal(with_canopy.changed, examined(pictures).changed)


def test_without_it_wind_is_change():
    seen = watch(wind(yard()), 15, background=False)
    assert seen.changed[LEARNED:].mean() > 0.2
    assert not seen.dynamic.any()


def test_only_the_tree_is_dynamic_and_it_is_refreshed_in_turns():
    seen = watch(wind(yard()), 50, max_stale=15)
    tree = seen.dynamic[-1]
    assert (tree[1:5, 4:7].all(), tree[:, :3].any(), tree[6:].any()) == (True, False, False)
    refreshed = seen.recomputed[LEARNED:, tree]
    assert max(np.diff(np.flatnonzero(cell)).max() for cell in refreshed.T) == 30
    assert refreshed.sum(1).max() <= tree.sum() / 3
    assert not seen.changed[LEARNED:].any()


@pytest.mark.parametrize(("size", "light"), [(22, 1), (34, 0.25)])
def test_a_clock_leaves_most_steps_idle(size, light):
    assert watch(weather.clock(weather.lit(yard(), lambda _: light), size), 60).cost()[1] >= 0.8


@pytest.mark.parametrize(
    "light",
    [
        lambda scene: weather.lit(scene, lambda seconds: 1 - seconds / 90),
        lambda scene: weather.clouds(scene, period_s=80),
        lambda scene: weather.infrared(scene, from_s=20),
    ],
    ids=["dusk", "clouds", "infrared"],
)
def test_light_is_followed(light):
    seen = watch(light(thing(wind(yard()), during(50, 55, IN_THE_TREE), (210, 200, 190))), 51)
    share, idle = seen.cost(np.s_[LEARNED:100])
    assert (share < 0.15, idle > 0.6) == (True, True), (share, idle)
    assert seen.recomputed[LEARNED:100].all((1, 2)).any()  # the tokens follow it too
    assert seen.changed[100][cells_under(IN_THE_TREE)].all()


@pytest.mark.parametrize(
    "view",
    [lambda s: (0, 4 * s, 1.4, 0), lambda s: (9 * s, 0, 1.6, 0), lambda s: (0, 0, 1.1 + s / 40, 0)],
    ids=["slow pan", "tilt", "zoom"],
)
def test_a_moving_camera_is_encoded_at_every_step_and_then_learns_again(view):
    seen = watch(weather.viewed(wind(yard()), lambda seconds: view(np.clip(seconds - 12, 0, 10))), 42)
    assert seen.recomputed[27:45].mean((1, 2)).min() > 0.3
    assert seen.cost(np.s_[44 + LEARNED :])[0] <= 0.1


def test_one_who_stands_for_minutes_stays_in_the_tokens_and_leaves_no_ghost():
    seen = watch(thing(wind(yard()), during(15, 140, IN_THE_TREE), COAT), 143)
    under = cells_under(IN_THE_TREE)
    assert seen.changed[30][under].all()
    assert seen.cost(np.s_[40:280])[0] < 0.05
    assert seen.changed[280][under].all()
    assert seen.recomputed[280:].any(0).all()  # every cell had attended to the figure


@pytest.mark.parametrize("times", [(15, 99), (0, 15)], ids=["left behind", "taken away"])
@pytest.mark.parametrize("name", ["wind", "water", "shake"])
def test_a_thing_left_behind_or_taken_away(name, times):
    bag = (330, 200, 30, 24) if name == "wind" else (200, 400, 30, 24)
    scene = weather.shake(thing(yard(), during(*times, bag), (40, 30, 30))) if name == "shake" else None
    seen = watch(scene or thing(WEATHER[name](0), during(*times, bag), (40, 30, 30)), 16)
    assert (seen.changed[28:30].any(), seen.changed[30][cells_under(bag)].all()) == (False, True)


def test_a_fire_that_grows_is_never_far_ahead_of_its_tokens():
    random = np.random.default_rng(0)

    def flames(seconds):
        height = 0.8 * max(0, seconds - 12) * random.uniform(0.8, 1.2)
        return (380 - height / 3, 300 - height, 2 * height / 3, height) if height > 3 else None

    seen = watch(thing(wind(yard()), flames, (250, 130, 30)), 130)
    steps = np.flatnonzero(seen.changed[:, 4, 5] | seen.changed[:, 3, 5])
    assert np.diff([84, *steps[steps > 84], 260]).max() <= 10  # from when it is 24 pixels high


@pytest.mark.parametrize("every_s", [1, 2.3])
def test_the_hundredth_car_on_a_busy_road(every_s):
    colours = [(30, 30, 35), (200, 200, 200), (150, 30, 30), (125, 125, 130)]
    scene = thing(wind(yard()), lambda _: (0, 384, 512, 64), (90, 90, 92))

    def car(number, seconds):
        left = 170 * (seconds - number * every_s)
        return (left, 400, 56, 30) if 0 <= left < 456 else None

    def traffic(seconds):
        picture = scene(seconds)
        for number in range(104):
            if box := car(number, seconds):
                picture[400:430, int(box[0]) : int(box[0]) + 56] = colours[number % 4]
        return picture

    seen = watch(traffic, 104 * every_s)
    places = [(step, car(number, step / 2)) for number in range(97, 101) for step in range(len(seen.changed))]
    assert np.mean([seen.changed[step][cells_under(box)].any() for step, box in places if box]) >= 0.95


@pytest.mark.parametrize("sigma", [3, 8, 12])
def test_a_small_faint_figure_at_night(sigma):
    def figure(seconds):
        return (40 + 14 * (seconds - 15), 340, 12, 32) if seconds >= 15 else None

    seen = watch(thing(weather.infrared(weather.lit(yard(), lambda _: 0.6)), figure, levels=16), 30, sigma)
    assert np.mean([seen.changed[step][cells_under(figure(step / 2))].any() for step in range(30, 60)]) >= 0.9
    assert seen.changed[LEARNED:30].mean() < 0.02


def test_a_thing_on_a_plain_wall_is_not_taken_for_shake():
    wall = weather.still(np.full((512, 512, 3), 120, np.float32))
    seen = watch(thing(wall, lambda seconds: (200 + 24 * (seconds >= 8), 200, 60, 120), COAT), 9)
    assert seen.changed[16][3:5, 3:5].all()


def test_two_frame_steps_on_another_grid():
    def wide(pixels):
        return picture_of(pixels[:448, :504])

    scene = thing(wind(yard()), during(25.5, 26, IN_THE_TREE), COAT)  # in the second frame of its step alone
    seen = examined(map(wide, weather.filmed(scene, 26)), "qwen2.5-vl", (504, 448))
    assert (seen.changed[15:25].mean() < 0.02, seen.changed[25, 8, 12]) == (True, True)


@pytest.mark.parametrize("background", [True, False])
@pytest.mark.parametrize("region", [(0, 0, 0.55, 0.1), (0, 0.45, 1, 1)], ids=["a bright sign", "half"])
def test_ignoring_a_region_adds_no_work(background, region):
    def walker(seconds):
        return (30 * seconds - 300, 150, 20, 50) if 10 < seconds < 20 else None

    night = thing(weather.lit(yard(), lambda seconds: 0.2), walker, levels=25)
    scene = weather.clock(thing(night, lambda _: (0, 0, 270, 44), (200, 200, 200)))
    plain, ignored = (watch(scene, 25, background=background, ignore=each).recomputed.sum() for each in ([], [region]))
    assert ignored <= plain


def test_what_a_privacy_region_hides_decides_nothing():
    hidden = [(0.1, 0.1, 0.4, 0.6)]
    plain = watch(weather.shake(yard()), 12, privacy=hidden)
    busy = watch(thing(weather.shake(yard()), lambda s: (60, 60 + 15 * s, 130, 60), COAT), 12, privacy=hidden)
    assert np.array_equal(plain.recomputed, busy.recomputed)


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_is_found_to_a_fifth_of_a_spot(seed):
    down, across = np.random.default_rng(seed).integers(-26, 27, 2)
    picture = np.asarray(scenes.backdrop().resize((600, 600)), np.float32) + 8 * seed

    def thumbnail(top, left):
        part = picture[top : top + 512, left : left + 512].reshape(8, 16, 4, 8, 16, 4, 3).mean((2, 5))
        return thumbnails.thumbnail(part.transpose(4, 1, 3, 0, 2).reshape(3, 16, 16, 64), 8)

    usual = thumbnails.blurred(thumbnail(44, 44))[0]
    _, shift = stabilization.steadied(thumbnail(44 - down, 44 - across), usual, stabilization.spectrum(usual))
    assert shift == pytest.approx((down / 8, across / 8), abs=0.2)


def test_the_nearby_maximum_follows_its_definition():
    planes = np.random.default_rng(0).standard_normal((3, 64, 64), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(planes, [(0, 0), (3, 3), (3, 3)], "edge"), (7, 7), (1, 2))
    assert np.array_equal(thumbnails.nearby_max(planes), windows.max((-1, -2)))


def test_real_bushes_in_wind():
    seen = examined(footage("wind.mp4"))
    share, idle = seen.cost(np.s_[86:107])
    assert (share <= 0.1, idle > 0.5) == (True, True)
    # Model-labelled steps: seven passes of vehicles, and two of people. All are in the rows of cells along the road.
    for first, last in [(16, 17), (28, 31), (52, 54), (65, 66), (81, 82), (107, 109), (111, 112), (25, 41), (59, 72)]:
        assert seen.changed[first : last + 1, 4:7].any((1, 2)).all()


def test_real_rain():
    once = footage("rain.mp4")
    pictures = [Picture(each.frame, Orientation(), each.shown_size, each.size) for each in (once + once[-2:0:-1]) * 3]
    share, idle = examined(pictures).cost()
    assert (share < 0.05, idle > 0.75) == (True, True)
