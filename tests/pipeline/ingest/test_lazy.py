"""`decode = "lazy"` against decoding every frame, through an ingest process's own code."""

from contextlib import nullcontext

import av
import numpy as np
import pytest
from rig import weather
from rig.basics import shared, until
from rig.made import camera
from rig.servers import Camera
from stillskip.bench import scenes
from stillskip.models import family_named
from stillskip.pipeline.ingest.decode import decoder, lazy
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.queue import QueuedStep, StepQueue
from stillskip.pipeline.ingest.sources import file
from stillskip.pipeline.ingest.stepper import Stepper
from stillskip.pipeline.messages.device import Loaded
from stillskip.pipeline.usage import UsageLog
from stillskip.records.events import Gap

H264 = ("libx264", {"bf": "0", "sc_threshold": "0"})
CODECS = {
    "h264": H264,
    "b-frames": ("libx264", {"bf": "3", "sc_threshold": "0"}),
    "open intervals": ("libx264", {"bf": "3", "sc_threshold": "0", "x264-params": "open-gop=1:b-adapt=0"}),
    "h265": ("libx265", {"x265-params": "log-level=0:keyint=20:scenecut=0", "preset": "ultrafast"}),
    "vp8": ("libvpx", {"b": "600000", "keyint_min": "20"}),
}


def garden(path, codec, options, seconds=36, ball_from_s=21.3):
    with av.open(path, "w") as out:
        stream = out.add_stream(codec, 10, width=320, height=180, options={"g": "20"} | options)
        for pixels in scenes.garden(seconds, (320, 180), ball_from_s):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        out.mux(stream.encode())
    return path


@pytest.fixture
def steps(monkeypatch):
    """A file's steps, and the number of packets that were decoded for them."""
    plain, decoded = decoder.PacketDecoder._decode, []

    def counting(self, packet, *arguments, **options):
        decoded.append(packet is not None)
        return plain(self, packet, *arguments, **options)

    monkeypatch.setattr(decoder.PacketDecoder, "_decode", counting)

    def read(path, family="smolvlm", **settings):
        found, usage, settings = [], UsageLog(), camera(path, **settings)
        model = Loaded("model", "revision", family_named(family), "cpu", "float32", "float32", 1)

        def drain(queue):
            while item := queue.take():
                assert not isinstance(getattr(item, "event", None), Gap)
                if isinstance(item, QueuedStep):
                    found.append(item)
                    queue.taken(bool(item.pictures))

        decoded.clear()
        stepper = Stepper(settings, model, StepQueue(0, settings, model.family, usage, drain), usage, nullcontext)
        feed = Feed(settings, stepper, usage, lambda *state: None, file_start_ns=10**18)
        file.read_file(feed)
        feed.finish(None)
        return found, sum(decoded)

    return read


def times(steps):
    return [stamp.pts for step in steps for stamp in step.stamps]


def changed(step):
    return int(step.change.changed.sum()) if step.change else 0


def unseen(steps):
    return [stamp.pts for step in steps for stamp in step.stamps if not stamp.seen]


@pytest.mark.parametrize(("name", "family"), [*((name, "smolvlm") for name in CODECS), ("h264", "qwen3-vl")])
def test_an_event_between_keyframes_is_seen_from_its_first_step(steps, tmp_path, name, family):
    path = garden(tmp_path / "garden.mkv", *CODECS[name])
    (every, all_decoded), (few, decoded) = (steps(path, family, decode=decode) for decode in ("all", "lazy"))
    assert (times(few), unseen(every)) == (times(every), [])
    assert len({stamp.epoch for step in few for stamp in step.stamps}) == 1
    # The ball is in view from 21.3 s to 25.3 s, and the keyframe that shows it comes at 22 s.
    ball = [n for n, step in enumerate(every) if 21.3 < step.stamps[-1].pts < 25.2]
    assert all(changed(few[n]) and all(stamp.seen for stamp in few[n].stamps) for n in ball)
    for n in ball:
        ours, theirs = (side[n].pictures[-1].frame.to_ndarray() for side in (few, every))
        assert np.array_equal(ours, theirs)
    assert sum(pts < 20 for pts in unseen(few)) >= 9
    assert not {pts for pts in unseen(few) if pts >= 34}  # no keyframe vouches for the end
    assert decoded < 0.85 * all_decoded


def test_decoding_rests_in_wind_and_wakes_for_a_walker(steps, tmp_path):
    walker = weather.thing(
        weather.wind(weather.yard()), lambda s: (330, 200, 24, 80) if s > 30.7 else None, (60, 60, 85)
    )
    path = scenes.write_video(tmp_path / "wind.mp4", weather.filmed(walker, 35, rate=4), rate=4)
    (learned, _), (plain, _) = (steps(path, decode="lazy", background=background) for background in (True, False))
    assert (len(unseen(learned)) > 25, unseen(plain)) == (True, [])
    assert next(step.stamps[0].pts for step in learned[30:] if changed(step)) == 31


def test_every_entrance_in_the_room_is_seen_at_the_same_step(steps):
    every, few = (steps(shared("footage/room.mp4"), decode=decode)[0] for decode in ("all", "lazy"))
    assert times(few) == times(every)
    assert unseen(few)

    def entrances(found):
        """The step that begins the unbroken run of changes in which each visitor is first seen at large."""
        starts = []
        for empty_at in (2, 22, 49, 74, 90, 122):
            at = next(n for n, step in enumerate(found) if step.stamps[0].pts > empty_at and changed(step) > 32)
            while changed(found[at - 1]) and found[at - 1].stamps[0].pts > empty_at:
                at -= 1
            starts.append(found[at].stamps[0].pts)
        return starts

    assert entrances(few) == entrances(every) == pytest.approx([6, 23, 51, 75, 93, 124], abs=2)


@pytest.mark.parametrize(("limit", "value"), [("HELD_BYTES", 100), ("HELD_S", 1), ("HELD_PACKETS", 5)])
def test_past_a_bound_the_held_packets_are_decoded(steps, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(lazy, limit, value)
    found, _ = steps(garden(tmp_path / "still.mp4", *H264, seconds=12), decode="lazy")
    assert (times(found), unseen(found)) == ([n / 2 for n in range(24)], [])


@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"bf": "0", "intra-refresh": "1"}), ("libx264", {"g": "1"})],
    ids=["refresh", "all"],
)
def test_without_sparse_whole_keyframes_everything_is_decoded_once(steps, tmp_path, codec, options):
    found, decoded = steps(garden(tmp_path / "still.mp4", codec, options, seconds=12), decode="lazy")
    assert (times(found), unseen(found), decoded) == ([n / 2 for n in range(24)], [], 120)


def test_stale_cells_are_refreshed_from_a_keyframe(steps, tmp_path):
    found, _ = steps(
        scenes.write_video(tmp_path / "still.mp4", [np.asarray(scenes.backdrop())] * 240), decode="lazy", max_stale=7
    )
    assert [step.stamps[0].pts for step in found if step.change] == [0, 8, 16, 23]


@pytest.mark.long
def test_a_live_camera_says_what_it_did_not_look_at_and_drops_nothing_when_it_wakes(
    own, start, mediamtx, reader, tmp_path
):
    daemon = start({"gate": {"source": "whip"}}, fps=5, steps=5, decode="lazy", ratio=0)
    path = garden(tmp_path / "garden.mp4", "libx264", H264[1] | {"g": "30", "qp": "14"}, seconds=30, ball_from_s=18.1)
    own(Camera(tmp_path, path, mediamtx.url()))
    assert daemon.http("PATCH", "/api/cameras/gate", {"source": mediamtx.url()})[0] == 200

    def steps_so_far():
        return [
            (record.time_ns[n], n in record.meta["unseen"], count)
            for record in reader.range("gate")
            for n, count in enumerate(record.meta["changed"])
        ]

    until(lambda: sum(count > 0 for _, _, count in steps_so_far()) >= 18, 90)
    found = steps_so_far()
    first = next(n for n, (_, _, count) in enumerate(found) if n > 20 and count)
    assert sum(not_seen for _, not_seen, _ in found[:first]) >= 14
    assert not any(not_seen for _, not_seen, _ in found[first:])
    # Steps are dated by when their packets came, not by when they were decoded.
    assert np.diff([time_ns for time_ns, _, _ in found[10:]]) / 1e9 == pytest.approx(0.2, abs=0.15)
    assert daemon.status("gate")["drops"] == {}
