"""What can be known of the GPU kernels without a GPU."""

import sys

import pytest
from rig.basics import ROOT
from rig.product import cli

triton = pytest.importorskip("triton")


def test_kernels_match_their_references_in_the_interpreter(tiny):
    models = [tiny(kind) for kind in ("smolvlm", "qwen2_5_vl", "nemotron_h_omni")]
    result = cli(
        *models, command=[sys.executable, "-m", "rig.kernel_checks"], env={"TRITON_INTERPRET": 1}, cwd=ROOT / "tests"
    )
    assert result.stdout == "kernels agree\n", result.stderr


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_ahead_of_time(capability):
    from stillskip_kernels import triton_attention, triton_change, triton_evs, triton_gather
    from triton.backends.compiler import GPUTarget

    tables, shape = ["*bf16", "*i64", "*i32"], [6, 16, 80]
    for kernel, types, constants in [
        (triton_evs.cosine_distance_kernel, ["*bf16", "*bf16", "*fp32"], [960, 1024]),
        (triton_change.change_scores_kernel, ["*u8", *["*fp32"] * 5, "i32", "i32"], [6, 7, 16]),
        (triton_gather.gather_patches_kernel, ["*i64", "*i32", "*u8", "*bf16"], [6, 64, 16, 1536, 1152, 2048]),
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
