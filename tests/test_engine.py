"""Clips, modes, privacy, fairness and faults inside the engine, with frames handed straight to it."""

import itertools
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import until
from rig.made import camera
from stillskip.bench import scenes
from stillskip.bench.ours import Collector, run_ours
from stillskip.device.clips import ClipBuilder, Step
from stillskip.device.encoder import Encoder
from stillskip.device.pruning import adaptive_mask
from stillskip.device.scheduler import Engine
from stillskip.health import CameraHealth
from stillskip.media import Frame, Stamp
from stillskip.metrics import Metrics
from stillskip.models import Checkpoint
from stillskip.records.codec import encode

STILL = np.asarray(scenes.backdrop().resize((512, 512)))


def with_box(x, y=384, colour=(250, 20, 20)):
    picture = STILL.copy()
    picture[y : y + 40, x : x + 40] = colour
    return picture


class Rig:
    def __init__(self, engine, source="file.mp4", name="cam", **settings):
        self.outlet, self.health, self.count = Collector(), CameraHealth(name, Metrics()), 0
        self.lane = engine.add(camera(source, name, **settings), self.outlet, self.health)

    def put(self, *pictures, epoch=1):
        for picture in pictures:
            self.lane.inbox.put(Frame(picture.copy(), Stamp(epoch, self.count / 2, self.count * 5 * 10**8), (512, 512)))
            self.count += 1
        return self

    def finish(self):
        self.lane.inbox.close()
        assert self.lane.done.wait(60)
        return self.outlet.records


@pytest.fixture
def engine(tiny):
    running = Engine(Encoder(Checkpoint(tiny()), "cpu", "float32"), 1)
    yield running
    running.stop()
    assert running.failure is None


def test_a_break_starts_a_new_clip_and_nothing_is_compared_across_it(engine):
    records = Rig(engine, steps=4, ratio=0.5).put(*[STILL] * 6).put(STILL, epoch=2).finish()
    assert [(r.epoch, r.seq, r.grid[0], r.tokens, r.meta["changed"][0]) for r in records] == [
        (1, 0, 4, 128, 64),
        (1, 1, 2, 64, 0),
        (2, 0, 1, 64, 64),
    ]


def test_the_same_video_gives_the_same_hashes_whatever_runs_beside_it(engine):
    pictures = [with_box(x) for x in range(0, 400, 40)]
    alone = Rig(engine).put(*pictures).finish()
    rigs = [Rig(engine, name=name) for name in "ab"]
    for picture, rig in itertools.product(pictures, rigs):
        rig.put(picture)
    assert [[r.hash for r in rig.finish()] for rig in rigs] == [[r.hash for r in alone]] * 2


def test_nothing_under_a_privacy_region_reaches_a_record_or_a_picture(engine):
    rigs = [
        Rig(engine, privacy=[(0.1, 0.7, 0.5, 0.9)]).put(with_box(100, colour=c), with_box(150, colour=c))
        for c in (0, 255)
    ]
    assert rigs[0].finish()[0].hash == rigs[1].finish()[0].hash
    assert not rigs[1].health.view.pixels[360:460, 52:256].any()


def test_a_new_privacy_region_also_clears_what_other_cells_remember(engine):
    hidden, rig = [(0.1, 0.7, 0.5, 0.9)], Rig(engine).put(with_box(100))
    until(lambda: rig.health.view)
    rig.lane.inbox.camera = camera("file.mp4", privacy=hidden)
    assert rig.put(with_box(100)).finish()[1].hash == Rig(engine, privacy=hidden).put(STILL).finish()[0].hash


def test_adaptive_mode_repeats_a_still_scene_and_sends_it_whole_every_minute(engine):
    pictures = list(itertools.islice(scenes.noisy(itertools.repeat(STILL)), 7)) * 19
    adaptive, ratio = (Rig(engine, mode=mode).put(*pictures).finish() for mode in ("adaptive", "ratio"))
    assert [(record.pts[0], record.tokens) for record in adaptive if not record.still] == [(0, 64), (60, 64)]
    assert sum(record.grid[0] for record in adaptive) == len(pictures)
    assert adaptive[1].meta["same_hash"] == adaptive[0].hash
    size = [sum(len(value) for r in records for value in encode(r).values()) for records in (adaptive, ratio)]
    assert size[0] * 10 < size[1]


def test_an_event_after_quiet_is_published_at_its_first_step(engine):
    rig = Rig(engine, mode="adaptive").put(*[STILL] * 11, with_box(100))
    until(lambda: len(rig.outlet.records) == 3)
    assert [(r.pts[0], r.grid[0], r.tokens) for r in rig.outlet.records] == [(0, 8, 64), (4, 3, 0), (5.5, 1, 64)]
    moving = rig.put(*[with_box(x) for x in range(140, 460, 40)], *[STILL] * 24).finish()[3:]
    assert 64 < moving[0].tokens <= 128
    assert [record.still for record in moving] == [False, False, False, True]


def test_a_flicker_does_not_delay_the_event_behind_it():
    builder, adaptive = ClipBuilder((8, 8)), camera("file.mp4", mode="adaptive", steps=16)
    rows, closed = torch.ones(64, 4), []
    for n, moved in enumerate([0, 0, 0, 0, 1, 0, 2, 20, 30, 0, 20, 2, 2, 2, 2, 10]):
        rows = torch.cat([-rows[:moved], rows[moved:]])
        if builder.add(Step(rows, np.arange(64) < moved, (Stamp(1, n / 2, 0),)), adaptive):
            closed.append(n)
    assert closed == [4, 7]


@given(st.integers(0, 999), st.integers(5, 30))
def test_adaptive_keeps_only_what_differs_from_the_last_kept_within_the_budget(seed, budget):
    rows = (torch.randn(6, 5, 8, generator=torch.Generator().manual_seed(seed)) * 0.2).cumsum(0) + 1
    mask = adaptive_mask(rows.unbind(), torch.ones(6, 5, dtype=torch.bool).unbind(), 0.03, budget).view(6, 5)
    assert mask[0].all()
    assert mask.sum() <= budget
    kept = rows[0].clone()
    for now, keep in zip(rows[1:], mask[1:], strict=True):
        differs = 1 - torch.cosine_similarity(now, kept, dim=-1) > 0.03
        assert keep.equal(differs) if budget == 30 else differs[keep].all()
        kept[keep] = now[keep]


def test_under_overload_busy_cameras_lose_evenly_and_a_quiet_one_loses_nothing(engine):
    """Time is counted in batches: each one lets two frames of every camera arrive."""
    runner = engine.encoder.runner
    rigs = [Rig(engine, "whip", name, max_stale=1e6) for name in ("quiet", "a", "b", "c")]
    rigs[0].put(STILL)
    until(lambda: rigs[0].health.view)
    noise = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8).repeat(64, 1).repeat(64, 2)

    def arrive():
        for rig in rigs * 2:
            rig.put(STILL if rig is rigs[0] else np.roll(noise[rig.count % 5], 64 * (rig.count // 5), 0))

    def slow(jobs):
        if rigs[0].count < 60:
            arrive()
        return runner(jobs)

    engine.encoder.runner = slow
    arrive()
    until(lambda: rigs[0].count >= 60)
    steps = [sum(record.grid[0] for record in rig.finish()) for rig in rigs]
    assert steps[0] == rigs[0].count
    assert max(steps[1:]) - min(steps[1:]) <= 2
    for rig, done in zip(rigs[1:], steps[1:], strict=True):
        told = sum(event.data["frames"] for event in rig.outlet.events if event.data["cause"] == "overload")
        assert told == rig.health.drops["overload"] == rig.count - done > 0


@pytest.mark.parametrize("source", ["whip", "file.mp4"])
def test_out_of_memory_costs_a_live_camera_a_step_and_a_file_nothing(engine, source):
    runner = engine.encoder.runner

    def failing(jobs):
        engine.encoder.runner = runner
        raise torch.OutOfMemoryError

    engine.encoder.runner = failing
    rig = Rig(engine, source).put(STILL, STILL, STILL)
    lost = int(source == "whip")
    assert rig.finish()[0].grid[0] == 3 - lost
    assert rig.health.drops["out_of_memory"] == len(rig.outlet.events) == lost


def test_rows_that_are_not_finite_become_a_hole_and_a_gap(engine):
    runner = engine.encoder.runner

    def broken(jobs):
        engine.encoder.runner = runner
        return [rows * torch.nan for rows in runner(jobs)]

    engine.encoder.runner = broken
    rig = Rig(engine, steps=2).put(*[STILL] * 4)
    assert [record.seq for record in rig.finish()] == [1]
    assert [(event.data["cause"], event.data["first_seq"]) for event in rig.outlet.events] == [("encoder_error", 0)]


def test_a_file_waits_for_a_congested_outlet(engine):
    rig = Rig(engine, steps=1)
    rig.outlet.congested = True
    rig.put(STILL, STILL)
    time.sleep(0.3)
    assert rig.outlet.records == []
    rig.outlet.congested = False
    assert len(rig.finish()) == 2


def test_keyframes_only_follows_the_keyframe_interval(tiny, video):
    (record,) = run_ours(Encoder(Checkpoint(tiny()), "cpu"), 1, camera(video, keyframes_only=True)).records
    assert record.pts == [0, 2, 4]
