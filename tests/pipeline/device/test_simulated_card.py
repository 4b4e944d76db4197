"""The GPU's own branches on a simulated card: copies, waits, graphs, and memory that runs out."""

import itertools
import json
import math
import time
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import kernel_checks
from rig.direct import Direct
from rig.made import relative_error
from stillskip.bench import random_models
from stillskip.models import Checkpoint
from stillskip.pipeline.device import graphs, loop, memory, repairs, schedule, transfer
from stillskip.pipeline.device.batch import TorchRunner
from stillskip.pipeline.device.encoder import Encoder
from structlog.testing import capture_logs

SimulatedCard = pytest.importorskip("rig.card", reason="needs Triton").SimulatedCard
T4 = (7, 5)


@pytest.fixture(autouse=True)
def _few_graphs(monkeypatch):
    """The interpreter is slow. Chunks are small too, so that a few cameras' rows lie in several."""
    monkeypatch.setattr(graphs.GraphRunner, "batch_patches", 3 * graphs.TILE)
    monkeypatch.setattr(memory, "_LEAST_CHUNK_ROWS", 7)
    monkeypatch.setattr(memory, "_MAX_CHUNK_BYTES", 1)


def on(device, model, **options):
    return Encoder(Checkpoint(model), device, "float32", **options)


def clips_of(encoder, cameras=2, live=True):
    direct = Direct(encoder, cameras, live=live, steps=3)
    direct.play(4, cells=2)
    return direct.finish().clips


def assert_same_clips(ours, expected):
    for own, theirs in zip(itertools.chain(*ours), itertools.chain(*expected), strict=True):
        assert own.index.tolist() == theirs.index.tolist()
        assert relative_error(own.rows.view(np.float32), theirs.rows.view(np.float32)) < 1e-4
        if len(own.stamps) > 1:
            assert own.repairs.index.tolist() == theirs.repairs.index.tolist()
            read = (clip.repairs.rows(slice(None), like=clip.rows.view(np.float32)) for clip in (own, theirs))
            assert relative_error(*read) < 1e-2


@pytest.mark.parametrize("model_type", ["smolvlm", "qwen2_5_vl", "nemotron_h_omni"])
def test_the_loop_gives_the_cpus_clips_and_waits_only_for_its_own_events(small, tiny, model_type, monkeypatch):
    model = small if model_type == "smolvlm" else tiny(model_type)
    expected = clips_of(on("cpu", model), cameras=4)
    monkeypatch.setattr(Encoder, "_warm_up", Encoder._warm_up if model is small else lambda self: None)
    with SimulatedCard() as card:
        encoder = on("cuda", model)
        held = encoder.track((2, 2), reuse=False)  # a new size of picture uploads its positions, and waits for that
        before = card.counts.copy()
        assert_same_clips(clips_of(encoder, cameras=4), expected)
    during = card.counts - before
    assert (during["captures"], during["waits"], during["replays"] >= 8, bool(held)) == (0, 0, True, True)


def skip_the_wait():
    return patch.multiple(transfer.DeviceEvent, wait=lambda self: None, seconds_since=lambda self, earlier: 0.0)


def wait_for_the_tower_alone():
    submit = Encoder.submit

    def planted(self, *batch):
        submitted = submit(self, *batch)
        return type(submitted)(submitted.ops, submitted.results, (*submitted.marks[:2], submitted.marks[1]))

    return patch.object(Encoder, "submit", planted)


def replace_a_graphs_input():
    run = graphs._Bucket.run
    return patch.object(
        graphs._Bucket, "run", lambda self, pixels, *rest: setattr(self, "_pixels", pixels) or run(self, pixels, *rest)
    )


def reuse_the_hosts_buffer_at_once():
    upload = transfer.TransferBuffer.upload
    return patch.object(transfer.TransferBuffer, "upload", lambda self: upload(self) or self.arrays[0].fill(0))


def forget_the_copy_back():
    return patch.object(transfer.TransferBuffer, "download", lambda self: None)


def free_a_cache_before_its_kernels():
    lay_out = graphs.GraphRunner.lay_out

    def planted(self, jobs):
        for job in jobs:
            job.cache = job.cache.clone()
        layout = lay_out(self, jobs)
        for job in jobs:
            job.cache = None
        return layout

    return patch.object(graphs.GraphRunner, "lay_out", planted)


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize(
    "plant",
    [
        skip_the_wait,
        wait_for_the_tower_alone,
        replace_a_graphs_input,
        reuse_the_hosts_buffer_at_once,
        forget_the_copy_back,
        free_a_cache_before_its_kernels,
    ],
)
def test_it_catches_a_planted_fault(small, plant):
    expected = clips_of(on("cpu", small), cameras=1)
    with SimulatedCard():
        encoder = on("cuda", small)
        assert_same_clips(clips_of(encoder, cameras=1), expected)
        with plant():
            faulty = clips_of(encoder, cameras=1)
    with pytest.raises((AssertionError, ValueError)):  # the second, if clips are missing
        assert_same_clips(faulty, expected)


def test_it_keeps_the_hosts_memory_and_its_own_apart():
    with SimulatedCard():
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        assert (there * 2).cpu().tolist() == [2, 2, 2]


def test_a_picture_larger_than_every_graph_runs_without_one(tiny):
    with SimulatedCard() as card:
        kernel_checks.check_packed_batches(tiny("qwen2_5_vl"), "cuda", shapes=((7, 8),))
    assert (card.counts["captures"], card.counts["replays"]) == (
        2 * 3,
        2,
    )  # of two encoders; of the steps that are not whole


def test_before_ampere_attention_is_torchs(small):
    expected = clips_of(on("cpu", small))
    with SimulatedCard(capability=T4), capture_logs() as logs:
        encoder = on("cuda", small)
        assert_same_clips(clips_of(encoder), expected)
    assert (type(encoder.runner), logs) == (TorchRunner, [])


def test_kernels_that_do_not_load_give_way_to_torch_with_a_warning(small):
    expected = clips_of(on("cpu", small))
    refusal = RuntimeError("out of resource: shared memory")
    with SimulatedCard(), capture_logs() as logs, patch.object(graphs, "cached_attention", side_effect=refusal):
        assert_same_clips(clips_of(on("cuda", small)), expected)
    assert [line["cause"] for line in logs] == ["RuntimeError: out of resource: shared memory"]


@pytest.mark.parametrize(
    ("capability", "live"),
    [
        ((9, 0), True),
        pytest.param((9, 0), False, marks=pytest.mark.long),
        pytest.param(T4, True, marks=pytest.mark.long),
    ],
    ids=["camera", "file", "plain torch"],
)
def test_out_of_memory_at_each_allocation_keeps_the_account_whole_and_reuse_returns(small, capability, live):
    with SimulatedCard(capability=capability) as card:
        encoder, lost = on("cuda", small), []
        for failing in itertools.count():
            encoder.memory.rows.trim(to_least=True)
            encoder.memory._cut_at, used_bytes, numbers = -math.inf, card.used_bytes, itertools.count()
            direct = Direct(encoder, cameras=1, live=live, steps=2)
            with patch.object(card, "fails", lambda numbers=numbers, failing=failing: next(numbers) == failing):
                direct.play(2, cells=1)
            if next(numbers) <= failing:
                break
            direct.play(2, cells=1)  # the budget is restored, and a whole step fills a new cache
            assert direct.play(1, cells=1) == 1 / 4, failing
            (clips,), (gaps,) = direct.finish().clips, direct.gaps
            assert all(np.isfinite(clip.rows.view(np.float32)).all() for clip in clips)
            lost.append(sum(gap.frames for gap in gaps if gap.cause == "out_of_memory"))
            encoder.memory.rows.trim(to_least=True)
            assert (encoder.memory.budget_bytes, card.used_bytes) == (encoder.memory.limit_bytes, used_bytes), failing
    assert len(lost) >= 10
    assert set(lost) == ({0, 1} if live else {0})


@pytest.fixture
def hollow(small):
    with SimulatedCard(total_bytes=2**24, hollow=True) as card:
        yield card, on("cuda", small)


def test_reuse_returns_after_another_process_has_held_the_memory(hollow):
    card, encoder = hollow
    direct = Direct(encoder, cameras=16)
    direct.play(1, cells=1)
    assert direct.play(2, cells=1) == 1 / 4
    card.others_bytes = card.total_bytes
    with capture_logs() as logs, patch.object(card, "fails", lambda: True):
        direct.play(2, cells=1)
    assert [line["log_level"] for line in logs].count("error") == 1
    assert 0 < encoder.memory.budget_bytes < encoder.memory.limit_bytes

    # While it keeps most of the card, only some cameras have a cache. Then all have one again.
    card.others_bytes = card.total_bytes - card.reserved_bytes - card.total_bytes // 10
    direct.play(1, cells=1)
    assert 1 / 4 < direct.play(2, cells=1) < 1
    card.others_bytes = 0
    direct.play(2, cells=1)
    assert direct.play(2, cells=1) == 1 / 4
    assert encoder.memory.budget_bytes == encoder.memory.limit_bytes
    assert [sum(gap.frames for gap in gaps) for gaps in direct.finish().gaps] == [2] * 16


def test_open_clips_that_fill_the_card_are_sent_early(hollow, monkeypatch):
    _, encoder = hollow
    direct = Direct(encoder, cameras=1, steps=8)
    direct.play(3, cells=4)
    monkeypatch.setattr(loop, "_PATIENCE_S", 0)
    with patch.object(encoder.memory.rows, "renewed", side_effect=torch.OutOfMemoryError):
        direct.play(1, cells=4)
    assert [len(clip.stamps) for clip in direct.clips[0]] == [3]
    direct.finish()


def test_rows_push_out_the_caches_that_spare_no_work_and_idle_rows_are_given_back(small, monkeypatch):
    monkeypatch.setattr("stillskip.pipeline.device.caches._SLAB_BYTES", 1)
    with SimulatedCard(hollow=True):
        outputs = 38 * 7 * 32 * 4  # of four cameras' patches, in chunks of seven
        encoder = on("cuda", small, cache_bytes=4 * 2**15 + outputs + 12_000)  # four caches, and some forty rows
        direct = Direct(encoder, cameras=4, steps=16)
        direct.play(1, cells=4)
        assert encoder.memory.caches.used_bytes == 4 * 2**15
        for _ in range(12):
            for run, cells in enumerate([4, 1, 4, 1]):
                direct.put(run, cells)
            direct.settle()
            assert encoder.memory.held_bytes <= encoder.memory.limit_bytes
        cached = [camera_state._track.cached for camera_state in direct.loop._cameras.values()]
        assert (cached[1], cached[3], all(cached)) == (True, True, False)
        direct.finish()
        for _ in range(2):
            encoder.memory._trimmed_at = time.monotonic() - 61
            encoder.memory.review()
        assert len(encoder.memory.rows.storage.chunks) == 1


@pytest.fixture(scope="module")
def full_size_qwen(tmp_path_factory):
    """Qwen3-VL 8B's tower, as a file of zeros that takes no room."""
    folder, config = tmp_path_factory.mktemp("qwen"), random_models._config("qwen3_vl", False, 0)
    config.dtype = "bfloat16"
    config.save_pretrained(folder)
    with torch.device("meta"):
        tensors = transformers.AutoModelForImageTextToText.from_config(config).state_dict()
    header, size = {}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [size, size + 2 * tensor.numel()]}
        size += 2 * tensor.numel()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text)
        file.truncate(file.tell() + size)
    return str(folder)


@pytest.mark.long
def test_280_qwen_cameras_that_change_whole_stay_within_an_80_gb_card(full_size_qwen, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(repairs, "ACTIVE_SHARE", 0)  # a hollow card finds no distances, and all rows need repairs
    with SimulatedCard(total_bytes=80 * 10**9, hollow=True) as card:
        encoder = Encoder(Checkpoint(full_size_qwen), "cuda")
        captures, direct = card.counts["captures"], Direct(encoder, 280, shape=(14, 24), steps=8, keep_rows=False)
        direct.play(17, cells=336)
        assert encoder.memory.rows.held_bytes > 280 * 7 * 336 * 2**15  # the steps of their open clips
        assert encoder.memory.held_bytes <= encoder.memory.limit_bytes
        direct.finish()
    assert ([len(clips) for clips in direct.clips], direct.gaps) == ([3] * 280, [[]] * 280)
    print(f"peak {card.peak_bytes / 1e9:.1f} GB")
    assert card.peak_bytes < 0.7 * card.total_bytes  # with room for NVDEC and a small language model
    assert card.max_pinned_bytes <= schedule.FETCH_BYTES + 2**20
    assert card.counts["captures"] == captures == 28


@pytest.mark.parametrize("model_type", ["qwen3_vl", pytest.param("nemotron_h_omni", marks=pytest.mark.long)])
def test_no_scheduled_batch_needs_a_graph_that_was_not_captured(tiny, model_type, monkeypatch):
    monkeypatch.undo()
    with SimulatedCard(hollow=True):
        encoder = on("cuda", tiny(model_type))
        captured, sizes, lay_out = set(encoder.runner._buckets), [], encoder.runner.lay_out
        encoder.runner.lay_out = lambda jobs: sizes.append((layout := lay_out(jobs)).patches // graphs.TILE) or layout

        @settings(max_examples=8)
        @given(st.integers(100, 500), st.integers(1, 36), st.integers(0, 99))
        def check(cameras, max_cells, seed):
            direct = Direct(encoder, cameras, shape=(6, 6), keep_rows=False)
            direct.play(1, cells=36)
            for run, cells in enumerate(np.random.default_rng(seed).integers(1, max_cells + 1, cameras)):
                direct.put(run, cells)
            direct.finish()
            assert set(sizes) <= captured

        check()
    assert max(sizes) == max(captured)
