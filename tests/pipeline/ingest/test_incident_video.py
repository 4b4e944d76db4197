"""The buffer of a camera's packets, and the video that is made of it."""

import functools
import time

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.filmed import CODECS, MASK, brightest_in, frames_of, number_of, write_counted
from rig.made import camera
from stillskip.pipeline.ingest.picture import Orientation
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.ingest.video.buffer import BUFFER_BYTES, BUFFER_S, PacketBuffer, Shape, Track
from stillskip.pipeline.ingest.video.recording import Recordings
from stillskip.records.videos import VideoOrder

NS = 10**9


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    return functools.cache(lambda codec, kind="mkv": write_counted(tmp_path_factory.mktemp("v") / f"v.{kind}", codec))


class Filmed:
    """A file's packets go into a buffer as if its first had been taken a few seconds ago."""

    def __init__(self, path, **settings):
        self.camera, self.start_ns, self.parts = camera(**settings), time.time_ns() - 5 * NS, []
        self.buffer = PacketBuffer(self.camera.privacy, wanted=True)
        self.recordings = Recordings(self.camera, self.buffer, lambda *part: self.parts.append(part))
        with av.open(path) as container:
            stream = container.streams.video[0]
            shape = Shape((320, 180), stream.format.name, None, Orientation().rotated(self.camera.rotate))
            self.buffer.begin(Track(stream.codec_context.name, stream.codec_context.extradata or b"", shape))
            self.buffer.track.anchor = float(stream.start_time * stream.time_base), self.start_ns
            self._packets = [
                (
                    bytes(each),
                    *(at if at is None else float(at * stream.time_base) for at in (each.pts, each.dts)),
                    each.is_keyframe,
                )
                for each in container.demux()
                if each.size
            ]

    def play(self, seconds):
        for packet in self._packets[: round(25 * seconds)]:
            self.buffer.add(*packet, Arrival.now())
        del self._packets[: round(25 * seconds)]

    def order(self, since_s, raised_s, until_s):
        since_ns, raised_ns, until_ns = (self.start_ns + round(at * NS) for at in (since_s, raised_s, until_s))
        self.recordings.obey(VideoOrder("a" * 32, "cam", until_ns, since_ns, raised_ns))

    def finished(self):
        until(lambda: self.parts and self.parts[-1][0].complete)
        assert self.parts[-1][0].sizes == tuple(len(data) for _, data in self.parts)
        return b"".join(data for _, data in self.parts)


@pytest.mark.parametrize(("codec", "kind"), [*((codec, "mkv") for codec in CODECS), ("h264 with B-frames", "ts")])
def test_every_frame_from_before_the_raise_to_the_end_is_there_at_its_time(counted, codec, kind):
    filmed = Filmed(counted(codec, kind))
    filmed.play(7)
    filmed.order(1.5, 6.5, 100)
    filmed.recordings.obey(VideoOrder("a" * 32, "cam", filmed.start_ns + 9 * NS - 1))
    filmed.play(3)
    frames = frames_of(filmed.finished())
    numbers, is_copied = [number_of(pixels) for _, pixels in frames], codec in ("h264", "h264 with B-frames")
    assert numbers == list(range(25 if is_copied else 37 if codec == "mjpeg" else 35, 225))
    assert np.diff([at for at, _ in frames]) == pytest.approx(0.04, abs=0.002)
    assert (filmed.parts[-1][0].since_ns - filmed.start_ns) / NS == pytest.approx(numbers[0] / 25, abs=0.01)
    # Whatever a player has got so far is a whole file.
    so_far = frames_of(b"".join(data for _, data in filmed.parts[:3]))
    assert 50 <= len(so_far) < len(frames)
    assert all((early == final).all() for (_, early), (_, final) in zip(so_far[:40], frames, strict=False))


def test_plain_h264_is_copied_and_not_encoded(counted):
    filmed = Filmed(path := counted("h264"))
    filmed.play(10)
    filmed.order(0, 5, 8)
    for (_, copied), (_, own) in zip(frames_of(filmed.finished()), frames_of(path.read_bytes()), strict=False):
        assert (copied == own).all()


@pytest.mark.parametrize(("codec", "rotate"), [("h264", 0), ("hevc", 0), ("h264", 90)])
def test_a_mask_is_black_in_every_frame_even_if_it_is_removed_meanwhile(counted, codec, rotate):
    filmed = Filmed(counted(codec), privacy=[MASK], rotate=rotate)
    filmed.play(3)
    filmed.buffer.masks = ()
    filmed.play(7)
    filmed.order(0, 5, 8)
    frames = [pixels for _, pixels in frames_of(filmed.finished())]
    assert (len(frames), frames[0].shape[:2]) == (201, (320, 180) if rotate else (180, 320))
    assert max(map(brightest_in, frames)) < 12
    assert min(pixels[-5, 5].min() for pixels in frames) > 240


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_no_frame_leaves_once_a_mask_is_drawn_that_it_lacks(counted, codec):
    filmed = Filmed(counted(codec))
    filmed.play(6)
    filmed.order(0, 5, 100)
    until(lambda: len(filmed.parts) == 5)
    filmed.buffer.masks = (MASK,)
    filmed.play(4)
    assert len(frames_of(filmed.finished())) == 125


def test_a_raise_outlasts_the_loss_of_its_camera_and_one_that_is_not_in_the_buffer_gets_no_video(counted):
    filmed = Filmed(counted("h264"))
    filmed.play(6)
    filmed.buffer.begin(Track("h264", b""))
    for raised_s in (-10, 60):
        assert filmed.buffer.tap(0, filmed.start_ns + raised_s * NS) is None
    filmed.order(0, 5, 100)
    assert len(frames_of(filmed.finished())) == 150


@given(st.integers(100, 400_000), st.sampled_from([1, 10, 50, 400]), st.sampled_from([5, 30]))
def test_the_buffer_is_bounded_and_reaches_back_with_frames_that_can_be_decoded(size, interval, rate):
    buffer, data, count = PacketBuffer(wanted=True), bytes(size), 70 * rate if size < 20_000 else 20 * rate
    buffer.begin(Track("h264", b"", Shape((2, 2), "yuv420p", None, Orientation())))
    for number in range(count):
        buffer.add(
            data, number / rate, number / rate, number % interval == 0, Arrival(number / rate, number * NS // rate)
        )
        assert buffer.bytes <= BUFFER_BYTES
    now_ns = count * NS // rate
    if (tap := buffer.tap(0, now_ns)) is None:
        assert size * interval > BUFFER_BYTES / 1.1
        return
    numbers = [round(frame.pts_s * rate) for frame in tap.frames]
    assert sum(frame.cost for frame in tap.frames) == buffer.bytes
    assert all(number % interval == 0 or number - 1 in numbers for number in numbers)
    assert (count - numbers[0]) / rate <= BUFFER_S + interval / rate + 1
    if size * (interval + 30) < BUFFER_BYTES:
        assert (count - numbers[0]) / rate >= 12


@given(st.lists(st.none() | st.floats(-1e4, 1e4), min_size=1, max_size=30))
def test_timestamps_run_on_through_any_jump(stamps):
    track = Track("h264", b"")
    times = [track.timed(at, at, Arrival(number / 25, 0))[1] for number, at in enumerate(stamps)]
    assert all(-1 < step < 5.1 for step in np.diff(times))
