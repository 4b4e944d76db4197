"""Every family's tower against transformers, from checkpoints in the real folder layout."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from rig.basics import SMALL_MODEL, shared
from rig.made import camera, player, relative_error, rows_of, step, update
from rig.plain_tower import reused_rows, rows_by_patch
from safetensors.torch import load_file, save_file
from stillskip.bench.baseline import reference_rows
from stillskip.errors import ConfigError
from stillskip.models import Checkpoint, family_of
from stillskip.models.nemotron import merge_size
from stillskip.pipeline.device.encoder import Encoder
from stillskip.records.frames import distances

TYPES = ["smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "nemotron_h_omni"]


def both(folder):
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return Encoder(Checkpoint(str(folder)), "cpu", "float32"), model


def noise(family, steps, rows, columns):
    return np.random.default_rng(1).integers(
        0, 256, (steps, family.frames_per_step, rows * family.cell, columns * family.cell, 3), np.uint8
    )


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.inference_mode():
        yield


@pytest.mark.parametrize("model_type", TYPES)
def test_dense_and_reused_rows_match_transformers(tiny, model_type):
    encoder, model = both(tiny(model_type))
    family = encoder.family
    for shape in [(8, 8)] if model_type == "smolvlm" else [(4, 4), (5, 9), (7, 3)]:
        steps, cells = noise(family, 4, *shape), shape[0] * shape[1]
        expected = reference_rows(model, family, torch.from_numpy(steps))
        track = encoder.track(shape)
        step(encoder, track, steps[0])
        assert relative_error(rows_of(encoder, track), expected[0]) < 1e-4
        step(encoder, track, steps[1], cells=range(cells))
        assert relative_error(rows_of(encoder, track), expected[1]) < 1e-4
        choices = [[0, 5, 6, cells - 1], [2, 5, 11]]
        for pixels, chosen in zip(steps[2:], choices, strict=True):
            step(encoder, track, pixels, cells=chosen)
        assert (
            relative_error(rows_of(encoder, track), reused_rows(model, family, torch.from_numpy(steps[1:]), choices))
            < 1e-4
        )
        assert (
            relative_error(rows_of(encoder, track)[choices[1]], expected[3][choices[1]]) > 1e-3
        )  # the cache really is used


def test_single_patches_match_transformers(tiny):
    encoder, model = both(tiny())
    steps, track = noise(encoder.family, 3, 8, 8), encoder.track((8, 8))
    choices = list(np.random.default_rng(0).random((2, 64, 16)) < 0.07)
    step(encoder, track, steps[0])
    for pixels, chosen in zip(steps[1:], choices, strict=True):
        rows = step(encoder, track, pixels, patches=chosen)
    assert relative_error(rows, rows_by_patch(model, encoder.family, torch.from_numpy(steps), choices)) < 1e-4


def test_cameras_packed_together_attend_only_to_their_own_cache(tiny):
    encoder = Encoder(Checkpoint(tiny("qwen2_5_vl")), "cpu", "float32")
    pictures = [noise(encoder.family, 1, *shape)[0] for shape in [(5, 6), (2, 3)]]
    together, alone = ([encoder.track(shape) for shape in [(5, 6), (2, 3)]] for _ in range(2))
    encoder.submit([update(encoder, track, pixels) for track, pixels in zip(together, pictures, strict=True)])
    for packed, single, pixels in zip(together, alone, pictures, strict=True):
        assert relative_error(rows_of(encoder, packed), step(encoder, single, pixels)) < 1e-5


def test_qwens_last_block_may_overflow_float16(tiny, tmp_path):
    """As the real checkpoints do: a few channels of the last block's output are far past 65,504."""
    folder = Path(shutil.copytree(tiny("qwen2_5_vl"), tmp_path / "model"))
    where = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    (name,) = [name for name in where if name.endswith("visual.blocks.2.mlp.down_proj.weight")]
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / where[name]).items()}
    tensors[name][7] = 60000
    save_file(tensors, folder / where[name])
    exact, half = (Encoder(Checkpoint(str(folder)), "cpu", dtype) for dtype in ("float32", "float16"))
    pixels = noise(exact.family, 1, 4, 4)[0]
    expected, rows = (step(encoder, encoder.track((4, 4)), pixels) for encoder in (exact, half))
    assert relative_error(rows, expected) < 0.02
    half.tower.blocks[-1]._clamped = False
    assert not step(half, half.track((4, 4)), pixels).isfinite().all()


def test_nemotron_nano_v2_takes_single_square_frames(tiny, tmp_path):
    """Its config is not one that transformers has a class for, but its tower is the Omni image path."""
    folder = Path(shutil.copytree(tiny("nemotron_h_omni"), tmp_path / "v2"))
    omni = json.loads((folder / "config.json").read_text())
    vision = {key: omni["vision_config"][key] for key in ("num_hidden_layers", "num_attention_heads", "patch_size")}
    config = {
        "model_type": "NemotronH_Nano_VL_V2",
        "force_image_size": 128,
        "downsample_ratio": 0.5,
        "ps_version": "v2",
    }
    config |= {"vision_config": vision, "llm_config": omni["text_config"], "auto_map": {"AutoModel": "evil.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "evil.py").write_text("raise SystemExit('code from the checkpoint ran')")
    encoder, model = Encoder(Checkpoint(str(folder)), "cpu", "float32"), both(tiny("nemotron_h_omni"))[1]
    assert (encoder.family.frames_per_step, encoder.family.frame_size(1920, 1080, 8, None)) == (1, (128, 128))
    steps, track = noise(encoder.family, 1, 4, 4), encoder.track((4, 4))
    step(encoder, track, steps[0])
    assert (
        relative_error(rows_of(encoder, track), reference_rows(model, encoder.family, torch.from_numpy(steps))) < 1e-4
    )


def test_nemotron_merge_size_is_checked_against_tokens_per_frame():
    assert [merge_size(512, 16, 0.5), merge_size(512, 16, 0.25)] == [2, 4]
    with pytest.raises(ValueError, match="whole cells"):
        merge_size(512, 16, 0.4)


def test_only_the_shards_of_the_tower_are_needed(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("qwen3_vl"), tmp_path / "model"))
    where = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    tower = {shard for name, shard in where.items() if "visual" in name}
    assert set(where.values()) - tower
    for shard in set(where.values()) - tower:
        (folder / shard).unlink()
    assert Encoder(Checkpoint(str(folder)), "cpu").family.width == 3 * 64
    shard = folder / min(tower)
    save_file({name: tensor.to(torch.int8) for name, tensor in load_file(shard).items()}, shard.with_suffix(".new"))
    shard.with_suffix(".new").replace(shard)
    with pytest.raises(ConfigError, match="quantised"):
        Encoder(Checkpoint(str(folder)), "cpu")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"dtype": "float16", "text_config": {"dtype": "bfloat16"}, "torch_dtype": "float32"}, "float16"),
        ({"dtype": None, "text_config": {"dtype": "bfloat16"}, "torch_dtype": "float16"}, "bfloat16"),
        ({"text_config": None, "torch_dtype": "float16"}, "float16"),
        ({"text_config": {"dtype": None}, "torch_dtype": None}, "float32"),
    ],
)
def test_checkpoint_dtype(tmp_path, config, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert Checkpoint(str(tmp_path)).dtype == expected


@pytest.mark.parametrize("config", [{"model_type": "llava"}, {"model_type": "qwen3_vl"}, {}])
def test_an_unsupported_model_is_told_what_is_supported(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=r"unsupported model.*Nemotron.*Qwen2\.5-VL.*SmolVLM2.*Gemma 3"):
        family_of(Checkpoint(str(tmp_path)))


def test_real_weights_on_real_footage():
    checkpoint, path = Checkpoint(SMALL_MODEL), shared("footage/room.mp4")
    checkpoint.shards()
    encoder, model = both(checkpoint.folder)
    with av.open(path) as container:
        frames = [f.to_image() for f in container.decode(video=0) if f.time in (0, 60)]
    pixels = np.stack([frame.resize((512, 512), Image.Resampling.LANCZOS) for frame in frames])[:, None]
    expected = reference_rows(model, encoder.family, torch.from_numpy(pixels))
    track = encoder.track((8, 8))
    step(encoder, track, pixels[1])
    assert relative_error(rows_of(encoder, track), expected[1]) < 1e-4
    # The whole default path: our decoder and resize, and whatever dtype is fastest here.
    settings = camera(path, fps=1 / 60, reuse=False, ratio=0)
    with player(SMALL_MODEL) as processes:
        (record,) = processes.play(settings).records
    assert record.pts == [0, 60, 120]
    assert 1 - distances(record.refill()[:2].reshape(2, 64, -1), expected.numpy()).mean() >= 0.99
