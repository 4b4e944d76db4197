"""What can be known of the GPU kernels without a GPU."""

import sys

import pytest
import torch
from rig.basics import ROOT
from rig.product import cli
from stillskip.device.batch import TorchRunner
from stillskip.device.encoder import Encoder
from stillskip.models import Checkpoint
from structlog.testing import capture_logs

triton = pytest.importorskip("triton")


def test_kernels_match_their_references_in_the_interpreter(tiny):
    models = [tiny(kind) for kind in ("smolvlm", "qwen2_5_vl", "nemotron_h_omni")]
    result = cli(
        *models, command=[sys.executable, "-m", "rig.kernel_checks"], env={"TRITON_INTERPRET": 1}, cwd=ROOT / "tests"
    )
    assert result.stdout == "kernels agree\n", result.stderr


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
    monkeypatch.setattr(triton_evs, "pair_distances", no_compiler)
    with capture_logs() as logs:
        encoder = Encoder(Checkpoint(request.getfixturevalue("small")), "cpu", "float32")
    assert isinstance(encoder.runner, TorchRunner)
    assert [line["cause"] for line in logs] == ["RuntimeError: Failed to find C compiler"]
    rows = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    assert compute_retention_mask(rows, (3, 1, 1), 1, 0.2).tolist() == [True, False, True]


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_ahead_of_time(capability):
    from stillskip_kernels import triton_attention, triton_evs, triton_gather
    from triton.backends.compiler import GPUTarget

    tables, shape = ["*bf16", "*i64", "*i32"], [6, 16, 80]
    for kernel, types, constants in [
        (triton_evs.pair_distances_kernel, ["*bf16", "*i64", "*i64", "*fp32"], [960, 1024]),
        (triton_gather.gather_rows_kernel, ["*i64", "*i32", "*bf16"], [6, 64, 1152, 2048]),
        (triton_attention.store_keys_kernel, [*tables, "*fp32", "i32"], [*shape, 64, 64, True]),
        (triton_attention.cached_attention_kernel, [*tables, "*bf16", "i32"], [*shape, 128, 64, True]),
    ]:
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        source = triton.compiler.ASTSource(
            kernel, signature, dict(zip(kernel.arg_names[len(types) :], constants, strict=True))
        )
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        assert compiled.asm["cubin"].startswith(b"\x7fELF")
        assert f"sm_{capability}" in compiled.asm["ptx"]


def test_buckets_are_few_and_waste_little():
    from stillskip.device.graphs import bucket

    assert all(tiles <= bucket(tiles) < max(tiles + 1, 1.25 * tiles) for tiles in range(1, 2000))
    assert len({bucket(tiles) for tiles in range(1, 257)}) == 28
