"""A step that is read from a record is within `max_error` of the unpruned one, and EVS is as it would be without."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import weather
from rig.inside import Inside
from rig.made import camera, in_int8
from stillskip.bench import scenes
from stillskip.bench.evaluation import resolved
from stillskip.bench.player import Collector
from stillskip.models import Checkpoint, family_named
from stillskip.models.budget import clip_cost
from stillskip.pipeline.device.assembly import Assembly
from stillskip.pipeline.device.clips import EncodedStep
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.device.ops import Compare, Fetched
from stillskip.pipeline.device.repairs import ACTIVE_SHARE
from stillskip.pipeline.device.rows import RowPool
from stillskip.pipeline.messages.device import Loaded
from stillskip.pipeline.messages.steps import End, Rules, Stamp
from stillskip.pipeline.publish.recorder import Recorder
from stillskip.pipeline.usage import UsageLog
from stillskip.records.codec import decode, encode
from stillskip.records.record import DTYPES, as_array
from stillskip.records.repairs import DEFAULT_MAX_ERROR, INT8_ANGLE, INT8_FROM, Repairs
from stillskip_kernels.chunks import ChunkedRows
from stillskip_kernels.evs import cosine_distance

STILL = np.asarray(scenes.backdrop().resize((512, 512)))
CELLS = 6


def distances(first, second):
    first, second = first.astype(np.float64), second.astype(np.float64)
    return 1 - (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def steps_of(records, pruned=False):
    """As a consumer reads them: `[step, cell, width]`."""
    frames = [
        base.frame(-1 if record.still else step, pruned)
        for record, base in resolved([decode("1-0", as_stored(record)) for record in records]).items()
        for step in range(record.grid[0])
    ]
    return np.array(frames).reshape(len(frames), -1, frames[0].shape[-1])


def as_stored(record):
    linked = replace(record, meta=record.meta | {"same_as": "1-0"}) if record.still else record
    return {name: bytes(value) for name, value in encode(linked).items()}


def size(records):
    return sum(len(value) for record in records for value in encode(record).values())


def assembled(rows, renewed, reported, rules, dynamic=False):
    """The records that an assembly makes of `rows[step, cell]`. Where a cell is not `renewed`, it keeps its row."""
    steps, cells, width = rows.shape
    table, pool = rows.flatten(0, 1), RowPool(ChunkedRows(1, torch.float32, torch.device("cpu"), 1))
    places = np.maximum.accumulate(np.where(renewed, np.arange(steps * cells).reshape(steps, cells), 0))
    family, outlet = replace(family_named("smolvlm"), hidden=width), Collector(None)
    model = Loaded("m", "r", family, "cpu", "float32", str(rows.dtype).removeprefix("torch."), 1)
    recorder = Recorder(camera(), outlet)
    assembly = Assembly(0, pool, UsageLog(), lambda clip: recorder.record(clip, model))
    items = [
        EncodedStep((Stamp(1, n / 2, n),), rules, (1, cells), pool.table(places[n]), reported[n], dynamic=dynamic)
        for n in range(steps)
    ]
    for item in [*items, End(0)]:
        assembly.add(item)
        while op := assembly.op:
            if isinstance(op, Compare):
                assembly.answer(cosine_distance(table[op.first], table[op.second]).numpy())
            else:
                whole = table[op.index].view(torch.uint8).numpy()
                assembly.answer(Fetched(whole, in_int8(table[op.in_int8])))
    return outlet.records, as_array(table[places])


def wandering(random, steps, width, pace, spiky):
    """Rows of any size that drift and sometimes jump. In spiky ones, a few values dwarf the rest."""
    moves = random.standard_normal((steps, CELLS, width)) * pace * random.choice([0.1, 1, 10], (steps, CELLS, 1))
    rows = random.standard_normal((CELLS, width)) + moves.cumsum(0)
    spikes = np.where(random.random(width) < 0.05 * spiky, 250, 1)
    return torch.from_numpy(rows * spikes * 10.0 ** random.uniform(-3, -1, (CELLS, 1)))


@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    ratio=st.floats(0, 0.99),
    clip_steps=st.integers(1, 40),
    mode=st.sampled_from(["ratio", "adaptive"]),
    max_error=st.sampled_from([0, 0.001, INT8_FROM, DEFAULT_MAX_ERROR]) | st.floats(0, 1.99),
    dtype=st.sampled_from([torch.bfloat16, torch.float16, torch.float32]),
    width=st.sampled_from([3, 8, 64, 200, 960]),
    pace=st.sampled_from([0.003, 0.03, 0.3]),
    reported_share=st.sampled_from([0, 0.02, 1]),
)
def test_every_cell_is_within_max_error(seed, ratio, clip_steps, mode, max_error, dtype, width, pace, reported_share):
    random = np.random.default_rng(seed)
    steps = random.integers(1, 3 * clip_steps + 2)
    rows = wandering(random, steps, width, pace, spiky=random.integers(2)).to(dtype)
    renewed = (random.random((steps, CELLS)) < random.choice([0.1, 0.5, 1])) | (np.arange(steps) == 0)[:, None]
    reported, dynamic = renewed & (random.random((steps, CELLS)) < reported_share), bool(random.integers(2))
    rules = Rules(clip_steps, mode, ratio, 0.03, True, max_error)
    records, truth = assembled(rows, renewed, reported, rules, dynamic)
    assert distances(steps_of(records), truth).max() <= max_error + 1e-12
    for record in (record for record in records if not record.still):
        assert (record.refill() == [record.frame(step) for step in range(record.grid[0])]).all()
    if mode == "ratio":
        plain, _ = assembled(rows, renewed, reported, replace(rules, max_error=2))
        assert [(record.hash, None) for record in records] == [(record.hash, record.repairs) for record in plain]
        assert (steps_of(records, pruned=True) == steps_of(plain)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [64, 16384])
def test_the_worst_row_for_8_bits_fits_the_room_that_is_left_for_it(dtype, width):
    row = torch.full((1, width), 0.49).to(getattr(torch, dtype))
    row[0, ::64] = 127
    read = Repairs(np.zeros(1, np.int64), True, in_int8(row)).rows(np.zeros(1, np.int64), like=as_array(row))
    assert 0.45 * INT8_ANGLE < math.acos(1 - distances(read, as_array(row))[0]) <= INT8_ANGLE
    assert math.acos(1 - ACTIVE_SHARE * INT8_FROM) + INT8_ANGLE <= math.acos(1 - INT8_FROM)


def test_a_drift_that_the_detector_never_reports_ends_stillness_only_at_max_error():
    angles = torch.arange(40.0)[:, None].expand(-1, CELLS) * 0.03  # 0.15 is 0.555 rad, which takes 19 steps
    rows, everywhere = torch.stack([angles.cos(), angles.sin()], 2), np.ones((40, CELLS), bool)
    records, _ = assembled(rows, everywhere, ~everywhere, Rules(4, "adaptive", 0.75, 0.03, True, 0.15), dynamic=True)
    assert [record.pts[0] for record in records if not record.still] == [0, 8, 16]
    assert [record.repairs for record in records] == [None] * 10


@pytest.fixture(params=[False, True], ids=["in turn", "overlapped"])
def inside(tiny, request):
    return Inside(Encoder(Checkpoint(tiny()), "cpu", "float32"), overlap=request.param)


def blocks(number):
    return np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8).repeat(64, 0).repeat(64, 1)


@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_what_has_left_is_gone_although_the_ratio_had_no_room_for_that(inside, mode):
    pictures = [STILL, blocks(1), blocks(2), blocks(3), *[STILL] * 12]
    records = inside.add(mode=mode).put(*pictures).finish()
    truth = steps_of(inside.add(ratio=0).put(*pictures).finish())
    assert distances(steps_of(records), truth).max() < ACTIVE_SHARE * DEFAULT_MAX_ERROR
    assert distances(steps_of(records, pruned=True), truth)[7].max() > 2 * DEFAULT_MAX_ERROR
    inside.until(lambda: inside.links.rows.memory.used_bytes == 0)


@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_a_quiet_cameras_records_do_not_grow(inside, mode):
    pictures = list(itertools.islice(scenes.noisy(itertools.repeat(STILL)), 7)) * 19
    ours, plain = (inside.add(mode=mode, **given).put(*pictures).finish() for given in ({}, {"max_error": 2}))
    assert ([record.hash for record in ours], size(ours)) == ([record.hash for record in plain], size(plain))


def test_still_records_in_wind_are_true(inside):
    pictures = list(weather.filmed(weather.wind(weather.yard(), pixels=6), 28))
    windy = {"mode": "adaptive", "max_stale": 4, "adaptive_threshold": 0.001}
    truth = steps_of(inside.add(max_stale=4, ratio=0).put(*pictures).finish())
    errors = [
        distances(steps_of(inside.add(max_error=most, **windy).put(*pictures).finish()), truth)[32:].max()
        for most in (0.002, 2)
    ]
    assert errors[0] <= 0.002 < errors[1]


def test_a_moving_camera_costs_what_sizing_says_and_under_two_thirds_of_unpruned():
    rows = torch.randn(8, 64, 960, generator=torch.Generator().manual_seed(0)).bfloat16()
    everywhere = np.ones((8, 64), bool)
    (pruned,), (unpruned,) = (
        assembled(rows, everywhere, everywhere, Rules(8, "ratio", ratio, 0.03, True, DEFAULT_MAX_ERROR))[0]
        for ratio in (0.75, 0)
    )
    cost = clip_cost(family_named("smolvlm"), (640, 480), 8, 0.75, 2, None)
    assert pruned.nbytes == cost["bytes_per_record"] + cost["most_repair_bytes_per_record"] == 245760 + 384 * 1024
    assert pruned.nbytes * 900 == cost["most_bytes_per_camera_hour"]
    assert size([pruned]) < 2 / 3 * size([unpruned])


def test_max_error_takes_effect_without_a_new_epoch(inside):
    each = inside.add(max_error=2).put(*map(blocks, range(8)))
    each.retune(max_error=0.1)
    first, second = each.put(*map(blocks, range(8, 16))).finish()
    assert [(record.seq, record.meta["max_error"]) for record in (first, second)] == [(0, 2), (1, 0.1)]
    assert [record.repairs is not None for record in (first, second)] == [False, True]
