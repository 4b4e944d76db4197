"""Hardware decoding without the hardware: its frames, which cameras get it, and what follows when it fails."""

import errno
import io
import itertools
import os
import sys
from types import SimpleNamespace

import av
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.account import assert_accounted
from rig.basics import until
from rig.made import Screen, camera, play
from rig.servers import Camera
from stillskip.bench import scenes
from stillskip.bench.player import Player
from stillskip.config import Settings
from stillskip.pipeline.ingest import nvdec, reconnect
from stillskip.pipeline.ingest.decode.decoder import Clock, PacketDecoder
from stillskip.pipeline.ingest.picture import Orientation, Picture, Scaler
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.messages.device import Load
from stillskip.pipeline.supervisor import decoder_budget
from stillskip.pipeline.supervisor.processes import Pipeline
from structlog.testing import capture_logs

HD = 1920 * 1080
BARS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [128, 128, 128]], np.uint8)[None].repeat(720, 0)
# As sitecustomize.py: a device that claims a GPU, though it runs on the CPU. Ingest processes then find no driver.
CLAIMS_A_GPU = """
import sys
if "stillskip.pipeline.device" in sys.orig_argv:
    from dataclasses import replace
    from stillskip.pipeline.device.encoder import Encoder

    describe = Encoder.describe
    Encoder.describe = lambda self: replace(describe(self), gpu=99, decoder_bytes=10**9)
"""
# With it: ingest processes in which NVDEC opens, and whose context dies at the twentieth call.
DYING_NVDEC = """
if "stillskip.pipeline.ingest" in sys.orig_argv:
    import av, itertools
    from contextlib import contextmanager
    from stillskip.pipeline.ingest import nvdec

    calls, watched = itertools.count(), nvdec.Nvdec.watched

    @contextmanager
    def dying(self):
        with watched(self):
            if self._gpu is not None and next(calls) >= 20:
                raise av.error.ExternalError(1, "Generic error in an external library")
            yield

    nvdec.nvdec_problem, nvdec.accelerator, nvdec.Nvdec.watched = lambda gpu: None, lambda gpu: None, dying
"""


def bars(codec, kind):
    """HD colour bars, in a stream that does not name its colour space."""
    with av.open(file := io.BytesIO(), "w", format=codec.removeprefix("libx").replace("264", "h264")) as out:
        stream = out.add_stream(codec, width=1280, height=720, pix_fmt=kind)
        frame = av.VideoFrame.from_ndarray(BARS.repeat(320, 1))
        frame = frame.reformat(format=kind, dst_colorspace="itu601" if codec == "mjpeg" else "itu709", threads=1)
        frame.colorspace = 2
        out.mux([*stream.encode(frame), *stream.encode()])
    return next(av.open(io.BytesIO(file.getvalue())).decode(video=0))


class OnCard:
    """A frame as NVDEC gives it: its format is `cuda`, and it downloads as NV12."""

    format = SimpleNamespace(name="cuda")

    def __init__(self, frame):
        luma, *chroma = np.split(frame.to_ndarray().ravel(), [1280 * 720, 1280 * 900])
        self._nv12 = av.VideoFrame.from_ndarray(np.r_[luma, np.stack(chroma, 1).ravel()].reshape(-1, 1280), "nv12")
        self._nv12.color_range, self._nv12.colorspace = frame.color_range, frame.colorspace

    def __getattr__(self, name):
        return getattr(self._nv12, name)


@pytest.mark.parametrize(("codec", "kind"), [("libx264", "yuv420p"), ("libx264", "yuvj420p"), ("mjpeg", "yuvj420p")])
def test_its_frames_have_the_right_colours_and_start_no_threads(codec, kind):
    frames = OnCard(bars(codec, kind)), bars(codec, kind)
    threads = psutil.Process().num_threads()
    pictures = [Picture(frame, Orientation(), (1280, 720), (512, 512)) for frame in frames]
    assert psutil.Process().num_threads() <= threads
    for picture in pictures:
        colours = Scaler("lanczos").pixels(picture, ())[256, 64::128]
        assert np.abs(colours.astype(int) - BARS[0]).max() <= 3


def test_it_is_asked_for_only_for_large_frames_that_are_all_decoded():
    def asks(width, height, **settings):
        try:
            nvdec.Nvdec(camera(**settings), may_ask=True).check_size(av.VideoFrame(width, height))
        except nvdec.WantsNvdec:
            return True
        return False

    assert [asks(*size) for size in ((768, 432), (1280, 720), (1920, 1080))] == [False, False, True]
    assert not any(
        asks(1920, 1080, **each) for each in ({"nvdec": False}, {"decode": "lazy"}, {"keyframes_only": True})
    )


def test_without_a_driver_decoding_falls_back_with_one_log_line(video):
    nvdec._warn_once.cache_clear()
    with capture_logs() as logs:
        assert [len(play(camera(video), gpu=99).frames) for _ in range(2)] == [12, 12]
    assert [line["event"] for line in logs].count("NVDEC is not available; decoding in software") == 1


@given(st.lists(st.sampled_from([HD, 4 * HD]), max_size=300), st.integers(1, 16), st.integers(0, 20))
def test_contexts_and_surfaces_stay_within_the_budget_and_use_it(sizes, processes, gigabytes):
    uses, budget = [decoder_budget.DecoderUse() for _ in range(processes)], gigabytes * 10**9

    def held():
        return sum(use.has_context * decoder_budget.CONTEXT_BYTES + sum(use.surfaces.values()) for use in uses)

    for run, pixels in enumerate(sizes):
        if chosen := decoder_budget.choose_decoder(uses, uses, pixels, budget):
            chosen.has_context, chosen.surfaces[run] = True, decoder_budget.surface_bytes(pixels)
        else:
            assert held() + decoder_budget.surface_bytes(pixels) > budget
        assert held() <= budget
    assert sum(use.has_context for use in uses) <= 4


def test_a_process_whose_context_failed_gets_no_more_cameras():
    failed, other = decoder_budget.DecoderUse(has_context=True, failed=True), decoder_budget.DecoderUse()
    assert decoder_budget.choose_decoder([failed, other], [failed, other], HD, 2 * 10**9) is other
    assert decoder_budget.choose_decoder([failed], [failed, other], HD, 2 * 10**9) is None


def failing_decoder(error, gpu):
    def decode(packet):
        raise error

    screen = Screen(camera("file.mp4"))
    screen.feed.nvdec = nvdec.Nvdec(screen.feed.camera, gpu)
    decoder = PacketDecoder(
        SimpleNamespace(name="h264", options={}, extradata=None, decode=decode), Clock(None), screen.feed
    )
    return reconnect.supervise(lambda feed: list(decoder.frames(av.Packet(1), Arrival.now())), screen.feed)


def test_only_the_gpus_own_errors_end_its_use():
    of_cuda, of_the_video = av.error.ExternalError(1, "external"), av.error.InvalidDataError(errno.EINVAL, "invalid")
    assert type(failing_decoder(of_cuda, gpu=0)) is nvdec.NvdecFailed
    assert (failing_decoder(of_the_video, gpu=0), failing_decoder(of_cuda, gpu=None)) == (None, None)


@pytest.mark.parametrize(("source", "busy", "leaving"), [("whip", 0.97, 3), ("whip", 0.5, 0), ("file.mp4", 0.97, 0)])
def test_live_cameras_leave_a_decoder_that_is_behind_one_at_a_time(monkeypatch, source, busy, leaving):
    monkeypatch.setattr(nvdec.Nvdec, "_relieved_at", -1e9)
    cameras = [nvdec.Nvdec(camera(source), gpu=0) for _ in range(8)]
    began = cameras[-1]._window_began
    for second, each in itertools.product(range(35), cameras.copy()):
        try:
            if each in cameras:
                each._note_wait(began + second + 1 - busy, began + second + 1.001)
        except nvdec.NvdecBehind:
            cameras.remove(each)
    assert len(cameras) == 8 - leaving


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return scenes.write_video(tmp_path_factory.mktemp("large") / "v.mp4", scenes.garden(4, (1296, 720), ball_from_s=0))


@pytest.fixture
def customise(tmp_path, monkeypatch):
    """Runs code at the start of every process that the test starts."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sitecustomize.py").write_text


def played(model, monkeypatch, *cameras):
    """Each camera's result, with the process and the GPU of each of its runs."""
    starts, start = [], Pipeline.start

    def noted(self, *arguments):
        runs = start(self, *arguments)
        starts.append((runs[0].ingest.pid, runs[0].gpu))
        return runs

    monkeypatch.setattr(Pipeline, "start", noted)
    with Player(Settings(ingest_processes=3), Load(model, device="cpu")) as player:
        for settings, copies in cameras:
            yield player.play(settings, copies), starts.copy()
            starts.clear()


def times(records):
    return [round((time_ns - records[0].time_ns[0]) / 1e9, 2) for record in records for time_ns in record.time_ns]


def test_large_cameras_move_to_the_process_with_a_context_and_lose_nothing(small, video, large, monkeypatch, customise):
    customise(CLAIMS_A_GPU)
    zoned = camera(large, zones={"left": (0, 0, 0.5, 1)})
    cameras = (camera(video), 3), (camera(large, nvdec=False), 1), (zoned, 3)
    (_, of_small), (_, refused), (result, of_large) = played(small, monkeypatch, *cameras)
    assert [gpu for _, gpu in of_small + refused] == [None] * 4
    assert [gpu for _, gpu in of_large] == [None] * 3 + [99] * 3
    assert (len({pid for pid, _ in of_large[:3]}), len({pid for pid, _ in of_large[3:]})) == (3, 1)
    assert times(result.records) == times(result.zones["left"]) == [step / 2 for step in range(8)]


def test_a_file_whose_decoder_dies_goes_on_in_software_where_it_was(small, large, monkeypatch, customise):
    customise(CLAIMS_A_GPU + DYING_NVDEC)
    ((result, starts),) = played(small, monkeypatch, (camera(large, zones={"left": (0, 0, 0.5, 1)}), 1))
    assert [gpu for _, gpu in starts] == [None, 99, None]
    assert len({record.epoch for record in result.records}) == 2
    assert times(result.records) == times(result.zones["left"]) == [step / 2 for step in range(8)]


def test_a_live_camera_moves_unseen_and_says_when_its_decoder_dies(
    own, tmp_path, start, small, large, mediamtx, reader, customise
):
    own(Camera(tmp_path, large, mediamtx.url()))
    customise(CLAIMS_A_GPU + DYING_NVDEC)
    daemon = start({"gate": mediamtx.url()}, model=small)
    until(lambda: len({record.epoch for record in reader.range("gate")}) >= 2, 90, daemon.text)
    assert daemon.stop() == 0
    assert_accounted(reader, "gate")
    online, offline, again, *_ = (event for event in reader.events("gate") if event["type"] != "gap")
    assert (online["type"], again["type"]) == ("online", "online")
    assert offline["reason"].startswith("the GPU's decoder failed")
    assert {period.cause for period in reader.coverage("gate")} <= {None, "overload", "no_picture"}
