"""The stage `tests` of gpu_check.py. These need no downloaded weights."""

import numpy as np
import pytest
import torch
from rig import kernel_checks, loop_checks
from rig.account import assert_accounted
from rig.basics import until
from rig.direct import Direct
from rig.made import camera, make_record, play, player, relative_error
from stillskip.bench import scenes
from stillskip.llm.backends.local import LocalBackend
from stillskip.models import Checkpoint
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.ingest import nvdec
from stillskip.pipeline.ingest.sources import ffmpeg
from stillskip.records.hashing import record_hash

pytestmark = pytest.mark.gpu
TYPES = ["smolvlm", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"]


def test_scores_match_their_references():
    kernel_checks.check_evs_score("cuda")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3)])
def test_attention_matches_torch_at_the_real_head_sizes(dtype, tolerance):
    kernel_checks.check_head_sizes("cuda", dtype, tolerance)


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 3e-2), ("float16", 4e-3)])
def test_packed_graphs_match_plain_torch(tiny, model_type, dtype, tolerance):
    kernel_checks.check_packed_batches(tiny(model_type), "cuda", dtype, tolerance, ((9, 13), (2, 3), (8, 8)))


def test_calls_and_waits_per_batch_do_not_grow_with_the_cameras(small):
    loop_checks.check_calls_per_batch(small, "cuda")


@pytest.mark.parametrize("model_type", TYPES)
def test_records_match_the_cpu(tiny, model_type):
    loop_checks.check_records(tiny(model_type), "cuda")


@pytest.mark.parametrize("model_type", ["gemma3", "internvl", "llava_onevision"])
def test_the_generic_family_matches_the_cpu(tiny, video, model_type):
    records, ends = [], []
    for device, dtype in (("cpu", "float32"), ("cuda", "auto")):
        with player(tiny(model_type), device, dtype) as processes:
            records.append(processes.play(camera(video, ratio=0)).records[0])
        backend = LocalBackend(Checkpoint(tiny(model_type)), device, "float32")
        ends.append(backend.log_probabilities(records[:1], ["Who?", "What?"]))
    assert relative_error(*(each.to_torch().float() for each in records)) < 3e-2
    torch.testing.assert_close(*ends, atol=1e-3, rtol=0)


@pytest.mark.rehearsed
def test_defaults_take_the_gpu_and_repeat_their_hashes(tiny, video, device):
    with player(tiny(), "auto" if device == "cuda" else device) as processes:
        assert device == "cpu" or (processes.model.device, processes.model.precision) == ("cuda:0", "bfloat16")
        first, second = (processes.play(camera(video)).records for _ in range(2))
    assert [record.tokens for record in first] == [128, 64]
    assert [record.hash for record in first] == [record.hash for record in second]


def test_without_a_compiler_the_tower_falls_back_and_says_so(tiny, video, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with player(tiny(), "cuda") as processes:
        assert [record.tokens for record in processes.play(camera(video)).records] == [128, 64]
    assert capfd.readouterr().err.count("Triton cannot run") == 1


def test_nvdec_decodes_1080p_to_the_same_pictures(tmp_path):
    path = scenes.write_video(tmp_path / "hd.mp4", scenes.garden(2, (1920, 1080), ball_from_s=0))
    assert nvdec.nvdec_problem(0) is None
    with ffmpeg.open_file(camera(path), path, 0) as container:
        assert next(container.decode(video=0)).format.name == "cuda"
    hard, soft = (play(camera(path), gpu=gpu).frames for gpu in (0, None))
    assert len(hard) == 4
    assert all(np.abs(a.pixels.astype(int) - b.pixels).mean() < 0.5 for a, b in zip(hard, soft, strict=True))


@pytest.mark.rehearsed
def test_live_cameras_reach_redis_whole(start, live, mediamtx, reader, device):
    count, clips = (64, 5) if device == "cuda" else (2, 1)
    cameras = {f"c{n}": {"source": mediamtx.url(), "mode": "adaptive" if n % 4 else "ratio"} for n in range(count)}
    daemon = start(cameras, device=device, fps=2, steps=8)
    until(lambda: all(each["status"]["clips"] >= clips for each in daemon.get("/api/cameras")), 90)
    assert daemon.stop() == 0
    gaps = [assert_accounted(reader, name)[1] for name in cameras]
    assert device == "cpu" or gaps == [[]] * count


def test_hash_takes_device_tensors():
    record = make_record()
    assert record_hash(record.meta, record.to_torch("cuda").T.contiguous().T) == record.hash


@pytest.mark.alone
def test_running_out_of_memory_sheds_load_and_reuse_returns(tiny):
    direct = Direct(Encoder(Checkpoint(tiny("qwen2_5_vl")), "cuda", "float32"), cameras=2, shape=(50, 50))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
    ballast = []
    try:
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty(2**21, dtype=torch.uint8, device="cuda"))
        direct.play(2, cells=25)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    direct.play(2, cells=25)
    assert direct.play(2, cells=25) == 0.01
    assert [[(gap.cause, gap.frames) for gap in gaps] for gaps in direct.finish().gaps] == [[("out_of_memory", 2)]] * 2


@pytest.mark.rehearsed
def test_the_language_model_runs_on_the_device(tiny, video, device):
    with player(tiny("qwen3_vl"), device, "float32") as processes:
        records = processes.play(camera(video, ratio=0.5)).records
    gpu, cpu = (LocalBackend(Checkpoint(tiny("qwen3_vl")), each, "float32") for each in (device, "cpu"))
    for ours, theirs in zip(*(each.log_probabilities(records, ["Who?", "What?"]) for each in (gpu, cpu)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
