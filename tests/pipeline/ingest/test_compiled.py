"""The detector, the background and the scaler in C, against numpy and FFmpeg."""

import io
import itertools
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import weather
from rig.basics import need
from rig.inside import picture_of
from rig.made import camera
from stillskip.models import family_named
from stillskip.models.cells import write_cells
from stillskip.pipeline.ingest import cell_writer, detection
from stillskip.pipeline.ingest.cell_writer import CellWriter
from stillskip.pipeline.ingest.compiled import library as loading
from stillskip.pipeline.ingest.compiled.motion import CompiledMotion
from stillskip.pipeline.ingest.compiled.scaler import CellScaler, can_scale_cells
from stillskip.pipeline.ingest.detection import ReferenceMotion
from stillskip.pipeline.ingest.picture import Orientation, Picture, Scaler, plane_array
from stillskip.pipeline.ingest.queue import QueuedStep
from stillskip.pipeline.messages.steps import CellChange, Stamp
from structlog.testing import capture_logs

REGIONS = {"ignore": [(0.55, 0.1, 0.8, 0.4)], "privacy": [(0, 0.7, 0.3, 1)]}
TURNS = [Orientation(*flags) for flags in itertools.product((False, True), repeat=3)]


@cache
def builds():
    """This processor's, and the one without vector instructions of our own, which other processors run."""
    need(loading.library(), "a C compiler")
    return loading.library(), loading.build(avx2=False)


def assert_same_choices(pictures, family="smolvlm", size=(512, 512), max_age_s=20, **settings):
    """Returns the share of cells that were chosen."""
    family, settings = family_named(family), camera("file.mp4", **settings)
    sides = [
        ReferenceMotion(settings, family, size),
        *(CompiledMotion(each, settings, family, size) for each in builds()),
    ]
    shares = []
    for at in range(0, len(pictures), family.frames_per_step):
        step, said, drifts = pictures[at : at + family.frames_per_step], [], []
        for side in sides:
            differ = at % 6 == 4 and side.differ(pictures[at - 4], step[0])
            change = side.examine(step, at / 2, max_age_s, settings.reuse)
            masks = change and (change.recompute.tolist(), change.changed.tolist(), change.fresh, change.dynamic)
            patches = change and change.patches_of(family.merge**2).tolist()
            patient = change and change.drift and change.patient.tolist()
            said.append((differ, masks, patches, patient, side.moved.tolist(), side.dynamic.tolist()))
            drifts.append(change.drift if change else 0)
        assert said[0] == said[1] == said[2], f"at {at / 2} s"
        assert max(drifts) - min(drifts) < 1e-4, f"at {at / 2} s"
        shares.append(change.recompute.mean() if change else 0)
    return np.mean(shares)


def walker(seconds):
    return (160 + 20 * (seconds - 14), 300, 24, 80) if 14 <= seconds < 20 else None


def dimming(scene):
    return lambda seconds: scene(seconds) * np.float32(max(0.5, 1 - max(0, seconds - 8) / 25))


@pytest.mark.parametrize(
    ("scene", "options"),
    [
        (lambda: weather.wind(weather.yard(1), 1), {}),
        (lambda: weather.shake(weather.yard(2), 2), REGIONS),
        (lambda: dimming(weather.rain(weather.yard(3), 3)), {}),
        (lambda: weather.branches(weather.yard(7), 7, pixels=45, together=20), {}),
        (lambda: weather.water(weather.yard(4), 4), {"background": False}),
        (lambda: weather.wind(weather.yard(5), 5), {"family": "qwen2.5-vl", "size": (364, 196)} | REGIONS),
        (lambda: weather.clock(weather.yard(6)), {"family": "qwen3-vl", "size": (160, 608), "reuse": False}),
    ],
    ids=[
        "wind",
        "shake and regions",
        "rain at dusk",
        "branches",
        "no background",
        "odd cells, two frames",
        "narrow, no reuse",
    ],
)
def test_the_same_cells_are_chosen_in_drawn_weather(scene, options):
    filmed = weather.filmed(weather.thing(scene(), walker, (60, 60, 85)), 26.5)
    share = assert_same_choices([picture_of(pixels) for pixels in filmed], **options)
    assert 0.02 < share < 1 or options.get("reuse") is False


@pytest.mark.parametrize("name", ["room", "car-park", "wind", "shake", "zoom", "handheld", "fire"])
def test_the_same_cells_are_chosen_in_real_footage(name):
    assert assert_same_choices(weather.footage(f"{name}.mp4")) > 0.02


def test_without_a_compiler_numpy_and_ffmpeg_take_over_with_one_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(detection, "library", cache(loading.library.__wrapped__))
    with capture_logs() as logs:
        chosen = [detection.motion_for(camera(), family_named("smolvlm"), (512, 512)) for _ in range(2)]
    assert [type(each) for each in chosen] == [ReferenceMotion] * 2
    assert ["no-such-compiler" in line["error"] for line in logs] == [True]


def decoded(size, seed, kind="yuv420p", codec="libx264", **options):
    """Blocks of strong colours with noise, as a decoder tags them."""
    random = np.random.default_rng(seed)
    blocks = random.integers(0, 236, (size[1] // 5 + 1, size[0] // 5 + 1, 3)).repeat(5, 0).repeat(5, 1)
    pixels = (blocks[: size[1], : size[0]] + random.integers(0, 20, (size[1], size[0], 3))).astype(np.uint8)
    with av.open(file := io.BytesIO(), "w", format="nut") as out:
        stream = out.add_stream(codec, 1, options, width=size[0], height=size[1], pix_fmt=kind)
        out.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode()])
    with av.open(io.BytesIO(file.getvalue())) as container:
        return next(container.decode(video=0))


def assert_scaled_alike(frame, family, shape, orientation, seed=0):
    family = family_named(family)
    size, scaler = (shape[1] * family.cell, shape[0] * family.cell), Scaler(family.resample)
    picture, cells = Picture(frame, orientation, size, size), np.random.default_rng(seed).random(shape) < 0.7
    before = [plane_array(plane).copy() for plane in frame.planes]
    assert can_scale_cells(picture)
    chosen, expected = cells.repeat(family.cell, 0).repeat(family.cell, 1), scaler.pixels(picture, ())
    for build in builds():
        ours = CellScaler(build, picture, scaler.flags, family.cell).rgb(picture, cells)
        assert np.array_equal(ours[chosen], expected[chosen])
    assert all(np.array_equal(plane_array(plane), old) for plane, old in zip(frame.planes, before, strict=True))


@settings(max_examples=40)
@given(
    st.tuples(st.integers(60, 400), st.integers(60, 300)),
    st.sampled_from(["smolvlm", "qwen2.5-vl", "qwen3-vl"]),
    st.tuples(st.integers(2, 7), st.integers(2, 7)),
    st.sampled_from(TURNS),
    st.sampled_from(["yuv420p", "yuv422p", "yuv444p"]),
    st.integers(0, 99),
)
def test_chosen_cells_have_ffmpegs_pixels_at_any_size(size, family, shape, orientation, kind, seed):
    assert_scaled_alike(decoded(size, seed, kind, "ffv1"), family, shape, orientation, seed)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((768, 432), {}),
        ((512, 512), {"x264-params": "chromaloc=2"}),
        ((1920, 1080), {"preset": "ultrafast"}),
        ((3840, 2160), {"preset": "ultrafast", "kind": "yuvj420p"}),
        ((640, 480), {"codec": "mjpeg", "kind": "yuvj422p"}),
    ],
)
def test_chosen_cells_have_ffmpegs_pixels_whatever_the_colours_and_the_chromas_place(size, options):
    assert_scaled_alike(decoded(size, 0, **options), "smolvlm", (8, 8), Orientation())


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("kind", ["yuv420p", "yuv420p10le"])
def test_the_device_gets_a_whole_masked_picture_with_only_the_chosen_cells_renewed(monkeypatch, compiled, kind):
    monkeypatch.setattr(cell_writer, "library", lambda: builds()[0] if compiled else None)
    family, size, mask = family_named("smolvlm"), (192, 128), (0.1, 0.1, 0.9, 0.4)
    pictures = [Picture(decoded((320, 180), seed, kind), Orientation(True), size, size) for seed in range(4)]
    writer, cells = CellWriter(family), np.array([[1, 0, 0], [0, 1, 1]], bool)

    def written(picture, *privacy):
        out = np.full((6, 16, 768), 99, np.uint8)
        writer.write(QueuedStep((Stamp(1, 0, 0),), None, CellChange(cells, cells), (picture,), ()), set(privacy), out)
        return out, write_cells([Scaler("lanczos").pixels(picture, privacy)], family)

    # The first is whole, and so is the first under a new mask.
    for first, second, privacy in ((*pictures[:2], ()), (*pictures[2:], (mask,))):
        (ours, earlier), (renewed, later) = written(first, *privacy), written(second, *privacy)
        assert np.array_equal(ours, earlier)
        assert np.array_equal(renewed, np.where(cells.reshape(-1, 1, 1), later, earlier))
