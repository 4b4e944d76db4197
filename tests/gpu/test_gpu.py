"""`make test-gpu`. These need no downloaded weights."""

import numpy as np
import pytest
import torch
from rig.account import assert_accounted
from rig.basics import until
from rig.inside import Inside
from rig.made import camera, make_record, play, player
from stillskip.bench import scenes
from stillskip.device.encoder import Encoder
from stillskip.ingest import nvdec, opening
from stillskip.models import Checkpoint
from stillskip.records.hashing import record_hash

pytestmark = pytest.mark.gpu
TYPES = ["smolvlm", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"]


def test_scores_match_their_references():
    from rig import kernel_checks

    kernel_checks.check_evs_score("cuda")


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 3e-2), ("float16", 4e-3)])
def test_packed_graphs_match_plain_torch(tiny, model_type, dtype, tolerance):
    from rig import kernel_checks

    kernel_checks.check_packed_batches(tiny(model_type), "cuda", dtype, tolerance, ((9, 13), (2, 3), (8, 8)))


def test_calls_and_waits_per_batch_do_not_grow_with_the_cameras(small):
    from rig import loop_checks

    loop_checks.check_calls_per_batch(small, "cuda")


@pytest.mark.parametrize("model_type", TYPES)
def test_records_match_the_cpu(tiny, model_type):
    from rig import loop_checks

    loop_checks.check_records(tiny(model_type), "cuda")


def test_defaults_take_the_gpu_and_repeat_their_hashes(tiny, video):
    with player(tiny(), "auto") as processes:
        assert (processes.model.device, processes.model.precision) == ("cuda:0", "bfloat16")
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
    assert nvdec.gpu_for(camera(path), 0, (1920, 1080)) == 0
    with opening.open_file(camera(path), path, 0) as container:
        assert next(container.decode(video=0)).format.name == "cuda"
    hard, soft = (play(camera(path), gpu=gpu).frames for gpu in (0, None))
    assert len(hard) == 4
    assert all(np.abs(a.pixels.astype(int) - b.pixels).mean() < 0.5 for a, b in zip(hard, soft, strict=True))


def test_64_live_cameras_reach_redis_whole(start, live, mediamtx, reader):
    cameras = {f"c{n}": {"source": mediamtx.url(), "mode": "adaptive" if n % 4 else "ratio"} for n in range(64)}
    daemon = start(cameras, device="cuda", fps=2, steps=8)
    until(lambda: all(each["status"]["clips"] >= 5 for each in daemon.http("GET", "/api/cameras")[1]), 90)
    assert daemon.stop() == 0
    assert [assert_accounted(reader, name)[1] for name in cameras] == [[]] * 64


def test_hash_takes_device_tensors():
    record = make_record()
    assert record_hash(record.meta, record.to_torch("cuda").T.contiguous().T) == record.hash


def test_running_out_of_memory_sheds_load_and_recovers(tiny):
    inside = Inside(Encoder(Checkpoint(tiny("qwen2_5_vl")), "cuda", "float32"))
    live = inside.add("whip", steps=1)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
    ballast = []
    try:
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty(2**21, dtype=torch.uint8, device="cuda"))
        live.put(*[np.full((1400, 1400, 3), 0, np.uint8)] * 2)
        inside.until(lambda: live.health.drops)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert [record.pts for record in live.put(*[np.full((1400, 1400, 3), 20, np.uint8)] * 2).finish()] == [[1.0]]
    assert [(gap.cause, gap.frames) for gap in live.gaps] == [("out_of_memory", 2)]


def test_the_language_model_runs_on_the_device(tiny, video):
    from stillskip.llm.local import LocalBackend

    with player(tiny("qwen3_vl"), "cuda", "float32") as processes:
        records = processes.play(camera(video, ratio=0.5)).records
    gpu, cpu = (LocalBackend(Checkpoint(tiny("qwen3_vl")), device, "float32") for device in ("cuda", "cpu"))
    for ours, theirs in zip(*(each.log_probabilities(records, ["Who?", "What?"]) for each in (gpu, cpu)), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, atol=1e-3, rtol=0)
