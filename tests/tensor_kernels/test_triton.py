"""What can be known of the GPU kernels without a GPU."""

import sys

import pytest
import torch
from rig.basics import ROOT
from rig.product import cli, lines
from stillskip.models import Checkpoint
from stillskip.pipeline.device.batch import TorchRunner
from stillskip.pipeline.device.encoder import Encoder
from structlog.testing import capture_logs

triton = pytest.importorskip("triton")


def test_kernels_match_their_references_in_the_interpreter(tiny):
    models = [tiny(kind) for kind in ("smolvlm", "qwen2_5_vl", "nemotron_h_omni")]
    result = cli(
        *models, command=[sys.executable, "-m", "rig.kernel_checks"], env={"TRITON_INTERPRET": 1}, cwd=ROOT / "tests"
    )
    assert result.stdout == "kernels agree\n", result.stderr


@pytest.mark.long
def test_the_gpus_loop_makes_as_many_calls_for_many_cameras_as_for_few_and_gives_the_same_records(small):
    command = [sys.executable, "-m", "rig.loop_checks"]
    result = cli(small, command=command, env={"TRITON_INTERPRET": 1}, cwd=ROOT / "tests")
    assert result.stdout == "the loop holds\n", result.stderr


def test_a_triton_that_cannot_compile_falls_back_and_says_why(monkeypatch, request):
    from stillskip_kernels import compute_retention_mask, dispatch, triton_evs

    def no_compiler(*arguments):
        raise RuntimeError("Failed to find C compiler")

    request.addfinalizer(dispatch.triton_problem.cache_clear)
    dispatch.triton_problem.cache_clear()
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(triton_evs, "neighbour_distances", no_compiler)
    with capture_logs() as logs:
        encoder = Encoder(Checkpoint(request.getfixturevalue("small")), "cpu", "float32")
    assert isinstance(encoder.runner, TorchRunner)
    assert [line["cause"] for line in logs] == ["RuntimeError: Failed to find C compiler"]
    rows = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    assert compute_retention_mask(rows, (3, 1, 1), 1, 0.2).tolist() == [True, False, True]


def test_attention_matches_torch_in_the_interpreter_at_the_real_head_sizes():
    command = [sys.executable, "-c", "from rig.kernel_checks import check_head_sizes; check_head_sizes('cpu')"]
    result = cli(command=command, env={"TRITON_INTERPRET": 1}, cwd=ROOT / "tests")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("card", ["T4", "A100", "A10", "L4", "H100", "B200", "RTX 5090"])
def test_the_kernels_compile_and_fit_as_they_are_launched_on(card):
    found = lines(cli(card, command=[sys.executable, "-m", "rig.compiling"], cwd=ROOT / "tests"))
    assert {"copy_rows_kernel", "pair_distances_kernel"} <= {each["kernel"] for each in found}
    assert all(each["shared_bytes"] <= each["most_shared_bytes"] and not each["stack_bytes"] for each in found), found
    attention = [each["tensor_cores"] for each in found if each["kernel"] == "cached_attention_kernel"]
    assert attention == ([] if card == "T4" else [True] * 3)


def test_buckets_are_few_and_waste_little():
    from stillskip.pipeline.device.graphs import bucket

    assert all(tiles <= bucket(tiles) < max(tiles + 1, 1.25 * tiles) for tiles in range(1, 2000))
    assert len({bucket(tiles) for tiles in range(1, 257)}) == 28
