"""A GPU that is missing, full or broken, as the daemon, a worker and the language model meet it."""

import sys

import pytest
import torch
from rig.basics import SMALL_MODEL, Process, until
from rig.made import make_record
from rig.product import cli
from rig.watching import QUESTION
from stillskip.config import Settings
from stillskip.errors import DeviceFailed, EngineUnavailable
from stillskip.llm.backends import local
from stillskip.llm.backends.routing import Backends
from stillskip.models import Checkpoint, precision
from stillskip.records.frames import single_frame
from structlog.testing import capture_logs

SimulatedCard = pytest.importorskip("rig.card", reason="needs Triton").SimulatedCard
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
BREAKS_AT_A_PICTURE = """
from stillskip import cli
from stillskip.llm.backends.smol import SmolDecoder

def ends(self, groups, healthy=SmolDecoder.ends):
    if groups[0][0].records:
        raise RuntimeError("CUDA error: an illegal memory access was encountered\\nFor debugging consider ...")
    return healthy(self, groups)

SmolDecoder.ends = ends
cli.main()
"""


@pytest.fixture
def old_driver(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).\nPlease update")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("driver", "hidden", "warnings"), [(True, False, 1), (True, True, 0), (False, False, 0)])
def test_auto_says_why_it_leaves_a_card_unused(old_driver, monkeypatch, tmp_path, driver, hidden, warnings):
    monkeypatch.setattr(precision, "_DRIVER", tmp_path if driver else tmp_path / "absent")
    if hidden:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with capture_logs() as logs:
        assert precision.choose_device("auto").type == "cpu"
    assert ["too old" in line["cause"] for line in logs] == [True] * warnings


def test_cuda_that_was_asked_for_fails_with_the_cause_and_may_be_tried_again(old_driver):
    with pytest.raises(DeviceFailed, match=r"device cuda: CUDA cannot be used: .* too old") as failure:
        precision.choose_device("cuda")
    assert failure.value.exit_code == 1


def test_a_daemon_and_a_worker_that_ask_for_a_gpu_end_without_one(redis, tiny, video, stage, reader):
    stage.play([1, -1])
    variables = NO_GPU | {"STILLSKIP_DEVICE": "cuda", "STILLSKIP_REDIS": redis.url}
    for command in (["run", f"a={video}", "--model", tiny(), "--http", "off"], ["watch", "cam", QUESTION, "--replay"]):
        result = cli(*command, env=variables, timeout=120)
        assert (result.returncode != 0, "CUDA cannot be used" in result.stderr) == (True, True), result.stderr
        assert "Traceback" not in result.stderr
    assert reader.alerts("cam") == []


def test_a_worker_ends_on_a_cuda_error_and_leaves_its_frames_to_the_next(own, tmp_path, redis, stage, reader):
    stage.play([-1, -1])
    command = [sys.executable, "-c", BREAKS_AT_A_PICTURE, "watch", "cam", QUESTION]
    worker = own(Process(command, tmp_path / "worker", NO_GPU | {"STILLSKIP_REDIS": redis.url}))
    until(lambda: '"watching"' in worker.text(), 120, worker.text)
    stage.play([1, 1])
    assert worker.process.wait(120) == 1
    assert worker.text().endswith(
        "stillskip: the GPU has failed: CUDA error: an illegal memory access was encountered\n"
    )
    assert "set_aside" not in [alert["type"] for alert in reader.alerts("cam")]


@pytest.mark.parametrize(
    ("error", "fatal"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), False),
        (RuntimeError("CUDA error: out of memory"), False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), False),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), True),
    ],
)
def test_a_shortage_passes_and_any_other_cuda_error_stays(tiny, monkeypatch, error, fatal):
    failures = []
    backend = local.LocalBackend(Checkpoint(tiny()), "cpu", "float32", on_failure=failures.append)

    def ends(groups):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(backend._decoder, "ends", ends)
    with pytest.raises(EngineUnavailable) as raised:
        backend.first_tokens([], ["Why?"])
    assert (isinstance(raised.value, DeviceFailed), len(failures)) == (fatal, fatal)
    if fatal:
        with pytest.raises(DeviceFailed):
            next(backend.generate([], "Why?", 2))
    else:
        assert backend.first_tokens([], ["Why?"])


def test_a_model_that_does_not_fit_is_not_loaded_again_for_every_frame(tiny, monkeypatch):
    loads = []

    def open_decoder(*arguments):
        loads.append(arguments)
        raise torch.OutOfMemoryError

    monkeypatch.setattr(local, "_open_decoder", open_decoder)
    backends = Backends(Settings(device="cpu"))
    for _ in range(3):
        with pytest.raises(EngineUnavailable, match="does not fit in the device's free memory"):
            backends.for_model(tiny(), None)
    assert len(loads) == 1


@torch.inference_mode()
def test_on_a_card_the_language_model_gives_the_cpus_odds_without_cudnns_attention(tiny, request):
    request.addfinalizer(lambda: torch.backends.cuda.enable_cudnn_sdp(True))
    prompter = local.Prompter(Checkpoint(tiny()))
    frame = single_frame(make_record(grid=(1, 2, 2), width=64), 0)
    group = [prompter.build([frame], question) for question in ("Who?", "Is it raining?")]
    expected = local._open_decoder(prompter, torch.device("cpu"), "float32").ends([group])
    with SimulatedCard() as card:
        odds = local._open_decoder(prompter, torch.device("cuda", 0), "float32").ends([group])
        assert (card.counts["allocations"] > 100, card.holds(odds)) == (True, False)
    torch.testing.assert_close(odds, expected, atol=1e-4, rtol=0)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("model", "expected"), [("small", "float32"), ("tiny", "bfloat16")])
def test_on_a_card_auto_keeps_the_frail_model_in_float32(tiny, model, expected):
    prompter = local.Prompter(Checkpoint(SMALL_MODEL if model == "small" else tiny()))
    with SimulatedCard(total_bytes=2**33, hollow=True):
        assert local._open_decoder(prompter, torch.device("cuda", 0), "auto").precision == expected
