"""Clips, modes, privacy, fairness and faults from a camera's queue to its records, with frames handed straight in."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rig import weather
from rig.basics import need, until
from rig.inside import Inside
from rig.loop_checks import Calls
from rig.made import camera, player, relative_error, update
from stillskip.bench import scenes
from stillskip.bench.peers import PeerLoad
from stillskip.bench.player import Player
from stillskip.config import Settings
from stillskip.models import Checkpoint
from stillskip.pipeline.device.clips import ClipBuilder, EncodedStep
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.device.pruning import prune
from stillskip.pipeline.device.rows import RowPool
from stillskip.pipeline.messages.steps import Rules, Stamp
from stillskip.records.codec import encode
from stillskip.records.hashing import record_hash
from stillskip.records.record import as_tensor
from stillskip_kernels import compute_retention_mask
from stillskip_kernels.chunks import ChunkedRows, Selection
from stillskip_kernels.evs import cosine_distance

STILL = np.asarray(scenes.backdrop().resize((512, 512)))


def with_box(x, y=384, colour=(250, 20, 20)):
    picture = STILL.copy()
    picture[y : y + 40, x : x + 40] = colour
    return picture


def blocks(number):
    """Every cell differs from one number to the next."""
    return np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8).repeat(64, 0).repeat(64, 1)


@pytest.fixture(params=[False, True], ids=["in turn", "overlapped"])
def inside(tiny, request):
    """As a CPU runs the loop, and as a GPU does."""
    return Inside(Encoder(Checkpoint(tiny()), "cpu", "float32"), overlap=request.param)


def answered(asking, pool):
    """Runs a generator of `Compare` operations against a tensor of rows."""
    try:
        op = next(asking)
        while True:
            op = asking.send(cosine_distance(pool[op.first], pool[op.second]).numpy())
    except StopIteration as stop:
        return stop.value


@pytest.mark.parametrize(("max_error", "still"), [(2, [True] * 3), (0.15, [True, True, False])])
def test_wind_is_not_in_changed_and_gives_still_records_while_they_are_true(inside, max_error, still):
    pictures = weather.filmed(weather.wind(weather.yard(), pixels=6), 28)
    windy = inside.add(mode="adaptive", max_stale=4, adaptive_threshold=0.001, max_error=max_error)
    records = windy.put(*pictures).finish()
    later = [record for record in records if record.pts[0] >= 16]
    assert [(record.still, sum(record.meta["changed"])) for record in later] == [(each, 0) for each in still]


def test_a_break_starts_a_new_clip_and_nothing_is_compared_across_it(inside):
    records = inside.add(steps=4, ratio=0.5).put(*[STILL] * 6).put(STILL, epoch=2).finish()
    assert [(r.epoch, r.seq, r.grid[0], r.tokens, r.meta["changed"][0]) for r in records] == [
        (1, 0, 4, 128, 64),
        (1, 1, 2, 64, 0),
        (2, 0, 1, 64, 64),
    ]


def test_the_same_video_gives_the_same_hashes_whatever_runs_beside_it(inside):
    pictures = [with_box(x) for x in range(0, 400, 40)]
    alone = inside.add().put(*pictures).finish()
    cameras = [inside.add(name=name) for name in "ab"]
    for picture, each in itertools.product(pictures, cameras):
        each.put(picture)
    assert [[r.hash for r in each.finish()] for each in cameras] == [[r.hash for r in alone]] * 2


def test_records_are_evs_of_the_unpruned_rows_and_leave_nothing_behind(inside):
    pictures = [with_box(x) for x in (0, 0, 40, 80, 80, 80, 200, 240) * 12]
    pruned, whole = (inside.add(ratio=ratio).put(*pictures).finish() for ratio in (0.8, 0))
    for ours, unpruned in zip(pruned, whole, strict=True):
        mask = compute_retention_mask(unpruned.to_torch(), unpruned.grid, 1, 0.8).numpy()
        assert ours.meta["index"] == np.flatnonzero(mask).tolist()
        assert (ours.rows == unpruned.rows[mask]).all()
    assert (
        inside.encoder.memory.rows._most_wanted
        < 64 * 40
        < sum(each.health.counts["cells"] for each in inside.cameras) / 4
    )
    assert inside.encoder.memory.caches.used_bytes == 0
    inside.until(lambda: inside.memory.used_bytes == inside.links.rows.memory.used_bytes == 0)


def test_an_unchanged_step_is_neither_scaled_nor_encoded(inside):
    still = inside.add().put(*itertools.islice(scenes.noisy(itertools.repeat(STILL)), 16))
    assert sum(record.grid[0] for record in still.finish()) == 16
    assert {stage: sum(still.health.timings[stage].buckets) for stage in ("detect", "scale", "encode")} == {
        "detect": 16,
        "scale": 1,
        "encode": 1,
    }


def test_nothing_under_a_privacy_region_reaches_a_record_or_shared_memory(inside, monkeypatch):
    shared, submit = [], inside.encoder.submit

    def watching(updates, ops):
        shared.extend(update.picture.tobytes() for update in updates)
        return submit(updates, ops)

    monkeypatch.setattr(inside.encoder, "submit", watching)
    first, second = (
        inside.add(privacy=[(0.1, 0.7, 0.5, 0.9)]).put(with_box(100, colour=c), with_box(150, colour=c)).finish()
        for c in (0, 255)
    )
    assert first[0].hash == second[0].hash
    assert (len(shared), len(set(shared))) == (2, 1)


def test_a_new_privacy_region_also_clears_what_other_cells_remember(inside):
    hidden, each = ((0.1, 0.7, 0.5, 0.9),), inside.add().put(with_box(100))
    inside.until(lambda: each.health.counts["cells"])
    each.retune(privacy=hidden)
    assert each.put(with_box(100)).finish()[1].hash == inside.add(privacy=hidden).put(STILL).finish()[0].hash


def test_a_new_privacy_region_hides_the_steps_that_still_wait(inside):
    hidden, waiting = ((0.1, 0.7, 0.5, 0.9),), inside.add()
    waiting.queue.hold(True)
    waiting.put(with_box(100)).retune(privacy=hidden)
    assert waiting.finish()[0].hash == inside.add(privacy=hidden).put(STILL).finish()[0].hash


def test_adaptive_mode_repeats_a_still_scene_and_sends_it_whole_every_minute(inside):
    pictures = list(itertools.islice(scenes.noisy(itertools.repeat(STILL)), 7)) * 19
    adaptive, ratio = (inside.add(mode=mode).put(*pictures).finish() for mode in ("adaptive", "ratio"))
    assert [(record.pts[0], record.tokens) for record in adaptive if not record.still] == [(0, 64), (60, 64)]
    assert sum(record.grid[0] for record in adaptive) == len(pictures)
    assert adaptive[1].meta["same_hash"] == adaptive[0].hash
    size = [sum(len(value) for r in records for value in encode(r).values()) for records in (adaptive, ratio)]
    assert size[0] * 10 < size[1]


def test_an_event_after_quiet_is_published_at_its_first_step(inside):
    each = inside.add(mode="adaptive").put(*[STILL] * 11, with_box(100))
    inside.until(lambda: len(each.records) == 3)
    assert [(r.pts[0], r.grid[0], r.tokens) for r in each.records] == [(0, 8, 64), (4, 3, 0), (5.5, 1, 64)]
    moving = each.put(*[with_box(x) for x in range(140, 460, 40)], *[STILL] * 24).finish()[3:]
    assert 64 < moving[0].tokens <= 128
    assert [record.still for record in moving] == [False, False, False, True]


def test_a_flicker_does_not_delay_the_event_behind_it():
    pool, rules = (
        RowPool(ChunkedRows(4, torch.float32, torch.device("cpu"), 2)),
        Rules(16, "adaptive", 0.75, 0.03, True, 0.15),
    )
    builder, signs, places, closed = ClipBuilder(pool), torch.tensor([[1.0], [-1.0]]), np.zeros(64, np.int64), []
    for n, moved in enumerate([0, 0, 0, 0, 1, 0, 2, 20, 30, 0, 20, 2, 2, 2, 2, 10]):
        places = np.concatenate([1 - places[:moved], places[moved:]])
        step = EncodedStep((Stamp(1, n / 2, 0),), rules, (8, 8), pool.table(places), np.arange(64) < moved)
        if answered(builder.add(step), signs):
            closed.append(n)
    assert closed == [4, 7]


@given(st.integers(0, 999), st.sampled_from([0, 0.3, 0.6, 0.9]), st.floats(0.2, 1))
def test_adaptive_keeps_only_what_differs_from_the_last_kept_within_the_budget(seed, ratio, renewed):
    pool = ((torch.randn(6, 5, 8, generator=torch.Generator().manual_seed(seed)) * 0.2).cumsum(0) + 1).flatten(0, 1)
    fresh = (np.random.default_rng(seed).random((6, 5)) < renewed) | (np.arange(6) == 0)[:, None]
    places = np.maximum.accumulate(np.where(fresh, np.arange(30).reshape(6, 5), 0))
    index, _ = answered(prune(places, np.ones((6, 5), bool), Rules(6, "adaptive", ratio, 0.03, True, 0.15)), pool)
    mask, rows = torch.from_numpy(np.isin(np.arange(30), index)).view(6, 5), pool[places]
    assert mask[0].all()
    assert mask.sum() <= max(5, int(30 * (1 - ratio)))
    kept = rows[0].clone()
    for now, keep in zip(rows[1:], mask[1:], strict=True):
        differs = 1 - torch.cosine_similarity(now, kept, dim=-1) > 0.03
        assert keep.equal(differs) if ratio == 0 else differs[keep].all()
        kept[keep] = now[keep]


def test_under_overload_busy_cameras_lose_evenly_and_a_quiet_one_loses_nothing(inside):
    """Time is counted in batches: each one lets two frames of every camera arrive."""
    quiet, *busy = cameras = [inside.add("whip", name, max_stale=1e6) for name in ("quiet", "a", "b", "c")]
    quiet.put(STILL)
    inside.until(lambda: quiet.health.counts["cells"])
    for _ in range(30):
        for each in cameras * 2:
            each.put(STILL if each is quiet else blocks(each.count))
        inside.turn()
    for each in cameras:
        each.close()
    steps = [sum(record.grid[0] for record in each.finish()) for each in cameras]
    assert steps[0] == quiet.count
    assert max(steps[1:]) - min(steps[1:]) <= 2
    for each, done in zip(busy, steps[1:], strict=True):
        declared = sum(gap.frames for gap in each.gaps if gap.cause == "overload")
        assert declared == each.health.drops["overload"] == each.count - done > 0


def test_a_dropped_steps_cells_are_encoded_with_the_next(inside):
    """The box comes in a step that is dropped, and then stays as it is."""
    live = inside.add("whip", ratio=0).put(STILL)
    inside.until(lambda: live.health.counts["cells"])
    live.queue.hold(True)
    pictures = [with_box(20, 20)] * 2
    for x in range(80, 440, 60):
        pictures.append(with_box(x))
        pictures[-1][20:60, 20:60] = pictures[0][20:60, 20:60]
    (record,) = live.put(*pictures).finish()
    assert record.pts[1] > 1
    assert live.health.drops["overload"] == live.gaps[0].frames == live.count - record.grid[0]
    dense = inside.add(ratio=0).put(pictures[-1]).finish()[0].frame(0)[0, 0]
    assert np.abs(record.frame(1)[0, 0] - dense).max() < 0.1 * np.abs(record.frame(0)[0, 0] - dense).max()


def test_past_the_cache_budget_a_camera_skips_still_steps_and_encodes_others_whole(tiny):
    inside = Inside(Encoder(Checkpoint(tiny()), "cpu", "float32", cache_bytes=900_000))
    cameras = [inside.add(name=name).put(STILL, STILL, with_box(20, 20, STILL[30, 30] - 30)) for name in "ab"]
    inside.until(lambda: all(each.health.counts["cells"] == 3 * 64 for each in cameras))
    assert 0 < inside.encoder.memory.caches.used_bytes <= 900_000
    assert sorted(each.health.counts["cells_recomputed"] for each in cameras) == [64 + 1, 64 + 64]


def fail_once(inside, failure, times=1):
    runner = inside.encoder.runner

    class Failing:
        cost, lay_out, left = runner.cost, runner.lay_out, times

        def __call__(self, *batch):
            self.left -= 1
            if not self.left:
                inside.encoder.runner = runner
            return failure(runner(*batch))

    inside.encoder.runner = Failing()


def out_of_memory(rows):
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("source", ["whip", "file.mp4"])
def test_out_of_memory_costs_a_live_camera_a_step_and_a_file_nothing(inside, source):
    fail_once(inside, out_of_memory)
    each, lost = inside.add(source).put(STILL, STILL, STILL), int(source == "whip")
    assert each.finish()[0].grid[0] == 3 - lost
    assert each.health.drops["out_of_memory"] == len(each.gaps) == lost


def test_a_file_that_never_fits_is_given_up(inside, monkeypatch):
    monkeypatch.setattr("stillskip.pipeline.device.loop._PATIENCE_S", 0.2)
    fail_once(inside, out_of_memory, times=10**6)
    each = inside.add().put(STILL, STILL)
    assert (each.finish(), each.gave_up) == ([], "out of device memory")
    assert [(gap.cause, gap.frames) for gap in each.gaps] == [("out_of_memory", 2)]


@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_rows_that_are_not_finite_become_a_hole_and_a_gap(inside, mode):
    fail_once(inside, lambda rows: rows * torch.nan)
    each = inside.add(steps=2, mode=mode).put(*[STILL] * 4)
    assert [(record.seq, record.still) for record in each.finish()] == [(1, False)]
    assert [(gap.cause, gap.first_seq) for gap in each.gaps] == [("encoder_error", 0)]


def test_a_held_file_waits_while_the_one_beside_it_finishes(inside):
    held, free = inside.add(steps=1), inside.add(steps=1)
    held.queue.hold(True)
    held.put(STILL, STILL)
    assert (len(free.put(STILL, STILL).finish()), held.records) == (2, [])
    held.queue.hold(False)
    inside.until(lambda: len(held.records) == 2)


def test_on_a_cpu_too_a_batchs_calls_do_not_grow_with_its_cameras(small):
    encoder, counts = Encoder(Checkpoint(small), "cpu", "int8"), []
    need(encoder.precision.compiled, "the C kernels")
    tracks, frames = [encoder.track((2, 2)) for _ in range(8)], np.zeros((1, 128, 128, 3), np.uint8)
    encoder.memory.rows.reserve(99)
    for cameras in (2, 8):
        with Calls() as calls:
            encoder.submit([update(encoder, track, frames) for track in tracks[:cameras]])
        counts.append(calls.now["torch"])
    assert counts[0] == counts[1] > 0


def test_keyframes_only_follows_the_keyframe_interval(tiny, video):
    with player(tiny()) as processes:
        (record,) = processes.play(camera(video, keyframes_only=True)).records
    assert record.pts == [0, 2, 4]


def test_rows_stay_in_shared_memory_until_their_record_is_let_go(inside):
    each, published = inside.add(steps=1), []
    each.outlet.publish = lambda record: published.append(encode(record)[b"embeds"])
    each.put(STILL, with_box(100)).finish()
    first, memory = bytes(published[0]), inside.links.rows.memory
    inside.add(steps=1).put(blocks(1), blocks(2), blocks(3)).finish()
    inside.until(lambda: memory.used_bytes == 2 * len(first))
    assert bytes(published[0]) == first != bytes(published[1])
    published.clear()
    inside.until(lambda: memory.used_bytes == 0)


def test_a_supervisor_that_takes_no_rows_holds_the_device_up_and_nothing_is_lost(inside, monkeypatch):
    clip_bytes = 64 * 64 * 4
    monkeypatch.setattr("stillskip.pipeline.messages.rows._IN_TRANSIT_BYTES", 2 * clip_bytes)
    each = inside.add(steps=1).put(*map(blocks, range(20)))
    until(lambda: inside.loop.turn() or inside.links.congested)
    for _ in range(30):
        inside.loop.turn()
    assert inside.links.rows.memory.used_bytes <= 4 * clip_bytes
    assert len(each.finish()) == 20


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=30), st.integers(1, 12))
def test_rows_in_chunks_read_back_as_written_through_growing_and_trimming(moves, chunk_rows):
    storage = ChunkedRows(3, torch.float32, torch.device("cpu"), chunk_rows)
    pool, held = RowPool(storage), {}

    def selection(places):
        return Selection(places, torch.from_numpy(storage.locate(places)))

    for number, (owner, count) in enumerate(moves):
        held.pop(owner, None)
        if not count:
            pool.trim(to_least=owner % 2)
            continue
        pool.reserve(count)
        held[owner] = pool.renewed(None, np.arange(count)), torch.arange(3.0 * count).view(-1, 3).cos() + number
        storage.write(selection(held[owner][0].index), held[owner][1])
    for rows, values in held.values():
        storage.read(selection(rows.index), read := torch.empty_like(values))
        storage.distances(selection(rows.index), selection(rows.index[::-1]), distances := torch.empty(len(values)))
        assert (read.equal(values), distances.equal(cosine_distance(values, values.flip(0)))) == (True, True)


def test_rows_that_are_free_serve_although_the_pool_cannot_grow(monkeypatch):
    pool = RowPool(ChunkedRows(4, torch.float32, torch.device("cpu"), 100))
    pool.reserve(88)
    kept = pool.renewed(None, np.arange(88))
    monkeypatch.setattr(pool.storage, "add_chunk", lambda: out_of_memory(None))
    pool.reserve(10)
    assert set(pool.renewed(None, np.arange(10)).index) <= set(range(1, 100)) - set(kept.index)
    with pytest.raises(torch.OutOfMemoryError):
        pool.reserve(12)


def test_the_benchmarks_baseline_publishes_the_same_clips_as_a_run_without_reuse(small, video):
    load = PeerLoad(small, device="cpu", size=(128, 128))
    with Player(Settings(), load, "stillskip.bench.baseline") as baseline, player(small, dtype="float32") as ours:
        theirs, own = (side.play(camera(video, reuse=False, ratio=0.5)).records for side in (baseline, ours))
    assert [(r.seq, r.pts, r.tokens) for r in theirs] == [(r.seq, r.pts, r.tokens) for r in own] != []
    for their_clip, own_clip in zip(theirs, own, strict=True):
        assert their_clip.hash == record_hash(their_clip.meta, their_clip.rows)
        assert relative_error(*(as_tensor(clip.refill()).float() for clip in (their_clip, own_clip))) < 0.05
