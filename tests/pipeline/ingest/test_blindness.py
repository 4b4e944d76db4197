"""A picture that is black, covered or frozen is told from a scene that is only dim, plain or still."""

import av
import numpy as np
import pytest
from rig import weather
from rig.basics import until
from rig.visited import VisitedCamera
from stillskip.pipeline.ingest.blindness import Blindness
from stillskip.pipeline.ingest.picture import Orientation, Picture
from stillskip.pipeline.messages import CellChange

YARD = weather.yard()
HAND = weather.still(np.full((512, 512, 3), (150, 110, 90), np.float32))
BLACK = weather.clock(weather.still(np.full((512, 512, 3), 6, np.float32)), size=12)


def verdicts(*parts, privacy=()):
    """Each part is a scene, its seconds, and its noise. One step a second."""
    blindness, found = Blindness(), []
    for scene, seconds, sigma in parts:
        films = weather.filmed(scene, min(seconds, 4), rate=1, sigma=sigma)
        frames = [av.VideoFrame.from_ndarray(each, "rgb24").reformat(format="yuv420p") for each in films]
        for number in range(seconds):
            picture = Picture(frames[number % len(frames)], Orientation(), (512, 512), (512, 512))
            change = None if number else CellChange(np.ones((8, 8), bool), np.ones((8, 8), bool))
            found.append(blindness.examine(picture, change, privacy, True, len(found)))
    return found


@pytest.mark.parametrize(("scene", "cause"), [(BLACK, "black"), (HAND, "covered")])
def test_a_picture_that_loses_its_scene_is_blind_at_once_and_until_that_is_back(scene, cause):
    assert verdicts((YARD, 5, 2), (scene, 5, 2), (YARD, 2, 2)) == [None] * 5 + [cause] * 5 + [None] * 2


def test_a_lively_picture_that_stops_is_frozen():
    found = verdicts((YARD, 10, 2), (YARD, 30, 0), (YARD, 2, 2))
    assert (found.index("frozen"), found[-3:]) == (31, ["frozen", None, None])


@pytest.mark.parametrize(
    "parts",
    [
        [(weather.lit(YARD, lambda seconds: 0.25), 40, 2)],
        [(HAND, 5, 2), (YARD, 20, 2), (HAND, 5, 2)],  # a plain wall, with a visitor
        [(YARD, 100, 0)],
        [(YARD, 15, 0), (YARD, 10, 2), (YARD, 30, 0)],  # an encoder that repeats quiet pictures
    ],
)
def test_a_scene_that_is_dim_plain_or_still_by_nature_is_not(parts):
    assert set(verdicts(*parts)) == {None}


def test_what_is_under_a_mask_does_not_count():
    half = weather.thing(YARD, lambda seconds: (256, 0, 256, 512), colour=(3, 3, 3))
    assert (verdicts((half, 1, 2)), verdicts((half, 1, 2), privacy=[(0, 0, 0.5, 1)])) == ([None], ["black"])


def test_it_is_in_the_records_and_the_status(own, start, reader, small):
    camera = own(VisitedCamera())
    daemon = start({"cam": camera.url}, model=small)
    until(lambda: reader.latest("cam"))
    assert (daemon.status("cam")["trouble"], "blind" in reader.latest("cam").meta) == (None, False)
    camera.visitor = "black"
    until(lambda: reader.latest("cam").meta.get("blind", [None])[-1] == "black")
    assert daemon.status("cam")["trouble"] == "the picture is black"
