"""`make test-gpu`. These need no network, no Redis and no downloaded weights."""

import threading

import numpy as np
import pytest
import torch
from rig.made import camera, make_record, relative_error
from stillskip.bench.ours import Collector, run_ours
from stillskip.device.encoder import Encoder
from stillskip.device.scheduler import Engine
from stillskip.health import CameraHealth
from stillskip.ingest import nvdec, opening
from stillskip.media import Frame, Stamp
from stillskip.metrics import Metrics
from stillskip.models import Checkpoint
from stillskip.records.frames import distances
from stillskip.records.hashing import record_hash
from structlog.testing import capture_logs

pytestmark = pytest.mark.gpu
TYPES = ["smolvlm", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"]


def encoder_for(folder, *options):
    with torch.inference_mode():
        return Encoder(Checkpoint(folder), *options)


def test_scores_match_their_references():
    from rig import kernel_checks

    kernel_checks.check_evs_score("cuda")
    kernel_checks.check_change_score("cuda")


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_packed_graphs_match_plain_torch(tiny, model_type, dtype, tolerance):
    from rig import kernel_checks

    kernel_checks.check_packed_batches(tiny(model_type), "cuda", dtype, tolerance, ((9, 13), (2, 3), (8, 8)))


@pytest.mark.parametrize("model_type", TYPES)
@pytest.mark.parametrize("mode", ["ratio", "adaptive"])
def test_records_match_the_cpu(tiny, video, model_type, mode):
    settings = camera(video, ratio=0, mode=mode, nvdec=False)
    gpu, cpu = (run_ours(encoder_for(tiny(model_type), device, "float32"), 2, settings) for device in ("cuda", "cpu"))
    assert gpu.recomputed == cpu.recomputed < cpu.cells
    for ours, theirs in zip(gpu.records, cpu.records, strict=True):
        assert ours.meta["index"] == theirs.meta["index"]
        assert ours.still or relative_error(ours.to_torch(), theirs.to_torch()) < 1e-4


def test_defaults_take_the_gpu_and_repeat_their_hashes(tiny, video):
    encoder = encoder_for(tiny())
    assert (encoder.device.type, encoder.precision.name) == ("cuda", "bfloat16")
    first, second = (run_ours(encoder, 1, camera(video)).records for _ in range(2))
    assert [record.tokens for record in first] == [128, 64]
    assert [record.hash for record in first] == [record.hash for record in second]


def test_nvdec_gives_the_same_pictures_or_says_once_that_it_is_missing(tiny, video):
    encoder = encoder_for(tiny(), "cuda", "float32")
    nvdec._nvdec_works.cache_clear()
    with capture_logs() as logs:
        hard, soft = (
            run_ours(encoder, 1, camera(video, ratio=0, reuse=False, nvdec=on), 2).records[0] for on in (True, False)
        )
    assert distances(hard.rows, soft.rows).max() < 2e-3
    with opening.open_source(camera(video), 0) as container:
        on_device = next(container.decode(video=0)).format.name == "cuda"
    print("NVDEC decoded" if on_device else "NVDEC is missing")
    assert sum("NVDEC" in line["event"] for line in logs) == (not on_device)


def test_hash_takes_device_tensors():
    record = make_record()
    assert record_hash(record.meta, record.to_torch("cuda").T.contiguous().T) == record.hash


def test_running_out_of_memory_sheds_load_and_recovers(tiny):
    encoder = encoder_for(tiny("qwen2_5_vl"), "cuda", "float32")
    engine, outlet, health = Engine(encoder, 1), Collector(), CameraHealth("cam", Metrics())
    lane, shown = engine.add(camera(steps=1), outlet, health), threading.Event()
    health.on_view = lambda view: shown.set()

    def feed(number):
        for frame in (2 * number, 2 * number + 1):
            pixels = np.full((1400, 1400, 3), 20 * number, np.uint8)
            lane.inbox.put(Frame(pixels, Stamp(1, frame / 2, frame * 10**9), (1400, 1400)))
        shown.wait(2)

    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / torch.cuda.mem_get_info()[1])
    ballast = []
    try:
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty(2**21, dtype=torch.uint8, device="cuda"))
        feed(0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    feed(1)
    lane.inbox.close()
    assert lane.done.wait(60)
    engine.stop()
    assert (engine.failure, health.drops) == (None, {"out_of_memory": 2})
    assert [(event.data["cause"], event.data["frames"]) for event in outlet.events] == [("out_of_memory", 2)]
    assert [record.pts for record in outlet.records] == [[1.0]]


def test_the_language_model_runs_on_the_device(tiny, video):
    from stillskip.llm.local import LocalBackend

    records = run_ours(encoder_for(tiny("qwen3_vl"), "cuda", "float32"), 1, camera(video, ratio=0.5)).records
    gpu, cpu = (LocalBackend(Checkpoint(tiny("qwen3_vl")), device, "float32") for device in ("cuda", "cpu"))
    for ours, theirs in zip(*(each.log_probabilities(records, ["Who?", "What?"]) for each in (gpu, cpu)), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, atol=1e-3, rtol=0)
