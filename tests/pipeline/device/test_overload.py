"""Thinning, priority and the meter of load. Time is counted by the tests, half a second to a step."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import weather
from rig.basics import until
from rig.inside import Inside
from rig.made import camera
from stillskip.models import Checkpoint, family_named, threads
from stillskip.pipeline.device import camera_state, schedule
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.ingest import queue
from stillskip.pipeline.ingest.motion.steadiness import Steadiness
from stillskip.pipeline.messages import Announce, CellChange, Stamp
from stillskip.pipeline.supervisor import load
from stillskip.pipeline.usage import Usage, UsageLog
from stillskip.records import Gap, Offline

YARD = weather.yard()


class Clock:
    now_s = 0.0

    def monotonic(self):
        return self.now_s


@pytest.fixture
def clock(monkeypatch):
    own = Clock()
    for module in (queue, schedule, camera_state):
        monkeypatch.setattr(module, "time", own)
    return own


@pytest.fixture
def inside(tiny):
    encoder = Encoder(Checkpoint(tiny()), "cpu", "float32")
    encoder.runner.batch_patches = 1  # a batch is one step
    return Inside(encoder)


def scene(*boxes):
    picture = YARD(0).copy()
    for left, top in boxes:
        picture[top : top + 100, left : left + 100] = 245
    return picture.clip(0, 255).astype(np.uint8)


def play(inside, clock, cameras, pictures, batches_per_step):
    for number, picture in enumerate(pictures):
        clock.now_s += 0.5
        for each in cameras:
            each.put(picture)
        for _ in range(int((number + 1) * batches_per_step) - int(number * batches_per_step)):
            until(lambda: not inside.sender._woken and not inside.link.backlog)
            time.sleep(0.01)
            inside.turn()
    for each in cameras:
        each.close()
    return [each.finish() for each in cameras]


def thinned_steps(records):
    return [round(2 * record.pts[step]) for record in records for step in record.meta.get("thinned", ())]


# One thing moves at steps 4 to 23, and stays. Another comes far from it at step 14, for that step alone.
VISIT = [scene()] * 4 + [scene((20 + 15 * n, 380), *[(390, 10)] * (n == 10)) for n in range(20)]
VISIT += VISIT[-1:] * 8


def test_a_short_device_thins_steady_movement_and_encodes_what_is_new_and_where_it_settles(inside, clock):
    live = inside.add("whip", ratio=0, background=False)
    (records,) = play(inside, clock, [live], VISIT, batches_per_step=1 / 3)
    thinned, frames = (
        thinned_steps(records),
        [record.frame(step) for record in records for step in range(record.grid[0])],
    )
    assert (len(frames), live.gaps, live.health.counts["frames_thinned"]) == (len(VISIT), [], len(thinned))
    assert len(thinned) >= 8
    assert not {4, 14, 24} & set(thinned)
    assert all(np.array_equal(frames[step], frames[step - 1]) for step in thinned)
    (dense,) = inside.add(ratio=0, reuse=False).put(VISIT[-1]).finish()
    assert np.array_equal(frames[24], dense.frame(0))
    assert live.health.report()["short"]


def test_an_idle_device_encodes_every_step_even_of_a_burst(inside, clock):
    live = inside.add("whip", background=False)
    for first in range(0, len(VISIT), 4):
        clock.now_s += 2
        live.put(*VISIT[first : first + 4])
        inside.until(lambda: live.health.counts["cells"] == 64 * live.count)
    assert (thinned_steps(live.finish()), live.gaps, live.health.report()["short"]) == ([], [], False)


def test_a_higher_priority_is_thinned_last_and_the_others_are_not_blind(inside, clock):
    cameras = [inside.add("whip", f"c{n}", background=False, priority=int(n == 2)) for n in range(4)]
    *others, chosen, last = map(thinned_steps, records := play(inside, clock, cameras, VISIT, batches_per_step=2.5))
    assert len(chosen) <= 2 < 8 <= min(map(len, [*others, last]))
    assert [each.gaps for each in cameras] == [[]] * 4
    assert [own[0].meta.get("priority") for own in records] == [None, None, 1, None]


MOVES = st.one_of(st.just("take"), st.tuples(st.sets(st.integers(0, 5)), st.booleans()))


@given(st.lists(MOVES, max_size=80))
def test_every_step_is_true_or_declared_and_only_steady_ones_are_thinned(moves):
    """A picture is stood in for by the step at which each of its cells last changed."""
    clock, scenes, steady, shown, fates = Clock(), [], [], np.zeros(6, int), []

    def take():
        while (item := waiting.take()) and not isinstance(item, queue.QueuedStep):
            if isinstance(item, Announce) and isinstance(gap := item.event, Gap):
                assert (gap.since_ns, gap.frames) == (len(fates), gap.until_ns - gap.since_ns + 1)
                fates.extend("d" * gap.frames)
        if item:
            if item.change:
                shown[item.change.recompute] = item.pictures[0].scene[item.change.recompute]
            (stamp,) = item.stamps
            assert stamp.time_ns == len(fates)
            assert steady[len(fates)] if stamp.thinned else shown.tolist() == scenes[len(fates)].tolist()
            fates.append("t" if stamp.thinned else "e")
            waiting.taken(bool(item.pictures))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "time", clock)
        waiting = queue.StepQueue(0, camera(), family_named("smolvlm"), UsageLog(), lambda _: None)
        for move in moves:
            if move == "take":
                take()
                continue
            number, mask = len(scenes), np.isin(np.arange(6), list(move[0]))
            clock.now_s = number / 2
            scenes.append(np.where(mask, number + 1, scenes[-1] if scenes else 0))
            steady.append(move[1] and mask.any())
            changed = (CellChange(mask, mask), (SimpleNamespace(scene=scenes[-1]),)) if mask.any() else (None, ())
            stamps = (Stamp(1, number / 2, number),)
            waiting.put(queue.QueuedStep(stamps, None, *changed, (), number / 2 if steady[-1] else None))
            assert sum(bool(getattr(item, "pictures", ())) for item in waiting._items) <= 8
        waiting.close(Offline(0, "stopped", True))
        while not waiting.ended:
            take()
    assert len(fates) == len(scenes)
    assert "t" * 11 not in "".join(fates)  # five seconds


def test_movement_that_goes_on_is_steady_and_what_begins_or_ends_is_not():
    def cells(*columns):
        return (np.arange(8)[:, None] >= 6) & np.isin(np.arange(8), columns)

    steps = [cells(), cells(0), cells(0, 1, 2), cells(1, 2, 3), cells(2, 3, 7), cells(3, 7), cells()]
    steadiness = Steadiness((8, 8))
    said = [steadiness.is_steady(moved, number / 2) for number, moved in enumerate(steps)]
    assert said == [False, False, False, True, False, True, False]


@pytest.mark.parametrize(("gpu", "encoded", "expected"), [(None, 2, 0.25), (None, 1, 0.25), (0, 2, 0.2)])
def test_a_cameras_load_is_what_it_would_take_with_every_step_encoded(gpu, encoded, expected, monkeypatch):
    monkeypatch.setattr(load, "_cores", lambda: 2)
    meter = load.CameraLoad()
    meter.model = SimpleNamespace(gpu=gpu, family=family_named("smolvlm"))
    for second in range(1000, 1300):
        assert (meter.share(second) is None) == (second < 1010)
        meter.add(Usage({"frames": 2}, {}, {"encode": [0.1] * encoded, "decode": [0.1]}), second)
    assert meter.share(1299.5) == pytest.approx(expected, rel=0.02)
    assert meter.share(1900) < expected / 50  # it has gone quiet


def test_the_tower_leaves_the_cores_that_others_use_but_not_while_it_reads_a_file(monkeypatch):
    clock, state = Clock(), SimpleNamespace(threads=4, free_s=0.0)
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(threads, "_free_s", lambda: state.free_s)
    torch = SimpleNamespace(
        get_num_threads=lambda: state.threads, set_num_threads=lambda n: setattr(state, "threads", n)
    )
    monkeypatch.setattr(threads, "torch", torch)
    budget, taken = threads.ThreadBudget(), []
    for free_cores, live in ((1.1, True), (0.2, True), (2.6, True), (1, False), (16, True)):
        clock.now_s, state.free_s = clock.now_s + 1, state.free_s + free_cores
        budget.fit(live)
        taken.append(state.threads)
    assert taken == [1, 1, 3, 4, 4]
