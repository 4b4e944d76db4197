"""The integer kernels against float32."""

import json
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from rig.made import relative_error, step
from stillskip.models import Checkpoint, precision
from stillskip.pipeline.device.encoder import Encoder
from stillskip_kernels import attention, int8, x86

pytestmark = pytest.mark.skipif(not int8.available(), reason="needs an x86 processor with AVX2")
ZEN_3 = " ".join(x86.AVX2.features)
ICE_LAKE = " ".join(x86.AVX512.features)


def require(target):
    if target and not set(precision.cpu_info("flags").split()).issuperset(target.features):
        pytest.skip(f"needs a processor with {target.name}")
    return target


@pytest.fixture(params=[x86.AVX2, x86.AVX512], ids=lambda target: target.name)
def target(request):
    return require(request.param)


@pytest.fixture(params=[x86.AVX2, x86.AVX512, None], ids=["avx2", "avx512", "onednn"])
def kernel(request):
    return x86.CompiledKernel(request.param) if require(request.param) else int8.OneDnnKernel()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def calibrated(kernel, weight, bias, sample, prologue=int8.NO_PROLOGUE):
    return kernel.layer(int8.calibrate(kernel, weight, bias, sample), prologue)


def test_outlier_channels_do_not_drown_the_rest(kernel):
    x, weight, bias = torch.randn(400, 256), torch.randn(96, 256), torch.randn(96)
    x[:, 7], weight[:, 7] = x[:, 7] * 80 + 300, weight[:, 7] / 80
    assert relative_error(calibrated(kernel, weight, bias, x[:200])(x[200:]), x[200:] @ weight.T + bias) < 0.02


def test_any_shape(kernel):
    random = np.random.default_rng(0)
    for rows, inputs, outputs in [
        (1, 8, 64),
        (260, 1664, 144),
        *random.integers(3, [300, 1800, 300], (20, 3)).tolist(),
    ]:
        x, weight, bias = torch.randn(rows, 2 * inputs)[:, ::2], torch.randn(outputs, inputs), torch.randn(outputs)
        layer = calibrated(kernel, weight, bias, torch.randn(64, inputs))
        assert relative_error(layer(x), x @ weight.T + bias) < 0.025


@pytest.mark.parametrize("operation", list(int8.Operation))
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 48), (133, 192, 96), (21, 72, 50)])
def test_what_comes_before_and_after_a_product(kernel, operation, rows, inputs, outputs):
    x = torch.randn(rows + 64, 2 * inputs if operation is int8.Operation.GATED_SILU else inputs) * 3 + 1
    before = {
        "NOTHING": lambda: x,
        "LAYER_NORM": lambda: F.layer_norm(x, [inputs], eps=2),
        "RMS_NORM": lambda: F.rms_norm(x, [inputs], eps=2),
        "GELU": lambda: F.gelu(x, approximate="tanh"),
        "GATED_SILU": lambda: F.silu(x[:, :inputs]) * x[:, inputs:],
    }[operation.name]()
    weight, bias, stream = torch.randn(outputs, inputs), torch.randn(outputs), torch.randn(rows + 9, outputs)
    layer, earlier = calibrated(kernel, weight, bias, before[rows:], int8.Prologue(operation, 2)), stream.clone()
    layer(x[:rows], onto=stream[:rows])
    assert relative_error((stream - earlier)[:rows], before[:rows] @ weight.T + bias) < 0.025
    assert torch.equal(stream[rows:], earlier[rows:])


@pytest.mark.parametrize("filled", [1, 2, 3, 4, 5, 8, 16, 32, 64])
def test_sums_hold_when_an_input_lines_up_with_a_weight(target, filled):
    """Equal magnitudes after the rotation give the largest sums that rounded values can."""
    rotated = torch.randn(32, 64).sign() * (torch.arange(64) < filled)
    weight = int8.rotate(rotated, 64)
    x = torch.cat([weight, -weight, torch.zeros(1, 64)])
    kernel = x86.CompiledKernel(target)
    layer = kernel.layer(kernel.pack(weight, torch.zeros(32), torch.ones(64), torch.zeros(64)))
    assert (layer(x) - x @ weight.T).abs().max() < 0.04 * filled


# Of attention's result. Inputs are wider than a tower's, and with VNNI both products are in 8 bits.
TOLERANCE = {x86.AVX2: 0.004, x86.AVX512: 0.03}


def compiled_cache(target, cache):
    """Two layers, of which the second has these `[2, heads, slots, dim]`, as far as they are not NaN."""
    _, heads, size, dim = cache.shape
    plane, dtype = x86.cache_format(target, size, dim)
    own = torch.full((2, 2, heads, plane[0], plane[1] * dtype.itemsize), 255, dtype=torch.uint8).view(dtype)
    count = int(cache[0, 0, :, 0].isfinite().sum())
    qkv = cache[[0, 0, 1], :, :count].permute(2, 0, 1, 3).float()
    x86.PackedAttention(target, [attention.Part(0, count, own, [(0, count, 0, count)])], torch.arange(count))(qkv, 1)
    return own


def both_attentions(target, qkv, cache, slots, spans):
    ours, plain = compiled_cache(target, cache), torch.stack([cache.flip(2), cache])
    return (
        x86.PackedAttention(target, [attention.Part(0, len(qkv), ours, spans)], slots)(qkv, 1),
        attention.PackedAttention([attention.Part(0, len(qkv), plain, spans)], slots)(qkv, 1),
    )


@pytest.mark.parametrize("dim", [8, 24, 64, 72, 80, 128])
def test_attention_over_any_spans(target, dim):
    random = np.random.default_rng(dim)
    for size in (1, 2, 127, 128, 129, 700):
        count, heads = int(random.integers(1, min(size, 70) + 1)), int(random.integers(1, 4))
        cache = torch.randn(2, heads, size + 5, dim).half()
        cache[:, :, size:] = float("nan")  # slots that nothing has written
        cut, low = int(random.integers(count)), int(random.integers(size))
        spans = [(0, cut, low, int(random.integers(low, size)) + 1), (cut, count, 0, size)]
        qkv, slots = torch.randn(count, 3, heads, dim) * 2, torch.randperm(size)[:count]
        assert relative_error(*both_attentions(target, qkv, cache, slots, spans)) < TOLERANCE[target]


def test_cameras_of_different_sizes_share_one_call(target):
    qkv, slots = torch.randn(50, 3, 2, 16), torch.cat([torch.randperm(300)[:43], torch.randperm(9)[:7]])
    large, small = (torch.randn(2, 2, size, 16).half() for size in (300, 9))
    parts = [
        attention.Part(0, 43, compiled_cache(target, large), [(0, 43, 0, 300)]),
        attention.Part(43, 50, compiled_cache(target, small), [(0, 7, 0, 9)]),
    ]
    first, _ = both_attentions(target, qkv[:43], large, slots[:43], parts[0].spans)
    second, _ = both_attentions(target, qkv[43:], small, slots[43:], parts[1].spans)
    assert torch.equal(x86.PackedAttention(target, parts, slots)(qkv, 1), torch.cat([first, second]))


@pytest.mark.parametrize("size", [0, 1e-3, 1, 300])
def test_attention_sums_hold_when_every_level_is_at_its_limit(target, size):
    qkv, cache = torch.full((16, 3, 1, 128), float(size)), torch.full((2, 1, 300, 128), size).half()
    ours, _ = both_attentions(target, qkv, cache, torch.arange(16), [(0, 16, 0, 300)])
    assert torch.allclose(ours, qkv[:, 2], rtol=TOLERANCE[target] / 4, atol=0)


def test_many_faint_keys_count_beside_a_strong_one(target):
    qkv, cache = torch.zeros(1, 3, 1, 64), torch.zeros(2, 1, 1024, 64).half()
    qkv[0, :2, 0, 0], cache[1] = 8, 1  # one key has a weight of e^8, and the only values of 0
    ours, _ = both_attentions(target, qkv, cache, torch.tensor([500]), [(0, 1, 0, 1024)])
    assert float(ours.mean()) == pytest.approx(1023 / (1023 + np.exp(8)), rel=0.002)


def test_results_depend_neither_on_threads_nor_on_other_rows(target):
    """So a camera's hashes do not change with whoever shares its batch."""
    x, qkv, cache = torch.randn(150, 192), torch.randn(150, 3, 2, 64), torch.randn(2, 2, 200, 64).half()
    layer, results = calibrated(x86.CompiledKernel(target), torch.randn(200, 192), None, x), []
    for threads in (1, 5):
        torch.set_num_threads(threads)
        results.append((layer(x), both_attentions(target, qkv, cache, torch.arange(150), [(0, 150, 0, 200)])[0]))
    assert all(torch.equal(one, five) for one, five in zip(*results, strict=True))
    assert torch.equal(layer(x[33:40]), results[0][0][33:40])


def test_wrong_shapes_never_reach_the_c_code(target):
    with pytest.raises(ValueError, match="rows of 64"):
        calibrated(x86.CompiledKernel(target), torch.randn(16, 64), None, torch.randn(8, 64))(torch.randn(4, 32))
    with pytest.raises(ValueError, match="outside"):
        both_attentions(
            target, torch.randn(4, 3, 1, 8), torch.randn(2, 1, 8, 8).half(), torch.arange(4), [(0, 4, 0, 9)]
        )
    with pytest.raises(ValueError, match="format"):
        x86.PackedAttention(
            target, [attention.Part(0, 1, torch.zeros(1, 2, 1, 8, 16), [(0, 1, 0, 8)])], torch.arange(1)
        )


@pytest.mark.parametrize("model_type", ["smolvlm", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"])
@pytest.mark.parametrize(
    ("flags", "compiled", "onednn"),
    [
        (ZEN_3, x86.AVX2, False),
        (f"{ZEN_3} avx_vnni", x86.AVX2, True),
        (f"{ZEN_3} avx_vnni bf16", None, True),
        (ICE_LAKE, x86.AVX512, False),
        (f"{ICE_LAKE} avx_vnni avx512_bf16", x86.AVX512, False),
    ],
    ids=["avx2", "avx-vnni", "other-bfloat16", "avx512", "avx512-bfloat16"],
)
def test_towers_on_each_kind_of_cpu(tiny, monkeypatch, model_type, flags, compiled, onednn):
    require(compiled)
    monkeypatch.setattr(precision, "cpu_info", lambda key: flags)
    rows = []
    for dtype in ("float32", "int8"):
        encoder = Encoder(Checkpoint(tiny(model_type)), "cpu", dtype)
        side = 8 * encoder.family.cell
        steps = np.random.default_rng(0).integers(0, 256, (2, encoder.family.frames_per_step, side, side, 3), np.uint8)
        track = encoder.track((8, 8))
        step(encoder, track, steps[0])
        rows.append(step(encoder, track, steps[1], cells=[0, 9, 63]))
    assert (encoder.precision.compiled, encoder.precision.int8.name == "onednn") == (compiled, onednn)
    assert relative_error(rows[1], rows[0]) < 0.03


def test_the_avx512_kernels_compile_on_any_machine():
    built = x86.library(x86.AVX512)
    assert hasattr(built, "linear") and hasattr(built, "attention")


def test_a_compiler_set_for_a_wider_cpu_keeps_the_layout(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "cc -march=native")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(x86.build, "library", cache(x86.library.__wrapped__))
    x, weight = torch.randn(20, 128), torch.randn(40, 128)
    assert relative_error(calibrated(x86.CompiledKernel(x86.AVX2), weight, None, x)(x), x @ weight.T) < 0.025


CHOOSE = """
import json, os, torch
from stillskip.runtime import logs
from stillskip.models import precision
logs.configure()
precision.cpu_info = lambda key: os.environ.get("FLAGS", "avx2 fma f16c")
chosen = precision.choose_precision(torch.device("cpu"), "int8", None, "float32")
print(json.dumps([chosen.int8.name, chosen.compiled and chosen.compiled.name]))
"""


def choose(**variables):
    done = subprocess.run([sys.executable, "-c", CHOOSE], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_onednn_takes_over_with_one_warning(tmp_path, compiler):
    chosen, logged = choose(CC=compiler, XDG_CACHE_HOME=str(tmp_path))
    assert chosen == ["onednn", None]
    assert [compiler in line for line in logged.splitlines()] == [True]


def test_torchs_limit_on_instructions_holds_for_our_kernels_too():
    assert choose(FLAGS=f"{ICE_LAKE} avx_vnni avx512_bf16", ATEN_CPU_CAPABILITY="avx2") == (["avx2", "avx2"], "")


@pytest.mark.long
def test_the_build_is_kept_mended_and_not_needed(tmp_path):
    assert choose(XDG_CACHE_HOME=str(tmp_path)) == (["avx2", "avx2"], "")
    (built,) = (tmp_path / "stillskip").iterdir()
    assert choose(XDG_CACHE_HOME=str(tmp_path), PATH="") == (["avx2", "avx2"], "")
    built.write_bytes(b"")
    assert choose(XDG_CACHE_HOME=str(tmp_path)) == (["avx2", "avx2"], "")
    assert built.stat().st_size
    assert choose(XDG_CACHE_HOME=str(built)) == (["avx2", "avx2"], "")  # not a folder
