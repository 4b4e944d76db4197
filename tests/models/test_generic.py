"""The generic family and Cosmos, against transformers run on the same pixels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from rig.made import camera, make_record, play, player, relative_error, rows_of, step
from safetensors.torch import load_file, save_file
from stillskip import RecordError
from stillskip.bench import scenes
from stillskip.bench.baseline import reference_rows
from stillskip.errors import ConfigError
from stillskip.llm import adapters
from stillskip.llm.backends import CUT_SHORT
from stillskip.llm.backends.local import LocalBackend
from stillskip.models import Checkpoint, family_of
from stillskip.models.budget import video_grid
from stillskip.models.prompt import Prompter
from stillskip.pipeline.device.encoder import Encoder
from stillskip.records.hashing import record_hash

QUESTION = "Who is there?"
# Three frames, as each model's processor and chat template write them.
CLIPS = {
    "gemma3": ("\n\n<img>" + "<image>" * 16 + "</img>\n\n") * 3,
    "internvl": "".join(f"Frame{number}: <img>{'<image>' * 16}</img>\n" for number in (1, 2, 3)),
    "llava_onevision": "<|video_pad|>" * (3 * 16 + 1) + "\n",
}


def copy_of(folder, tmp_path, **config):
    copy = Path(shutil.copytree(folder, tmp_path / "model"))
    (copy / "config.json").write_text(json.dumps(json.loads((copy / "config.json").read_text()) | config))
    return copy


def their_inputs(model_type, tokenizer, pictures):
    text = f"<|im_start|>user\n{CLIPS[model_type]}{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    ids = tokenizer(text, return_tensors="pt").input_ids
    if model_type == "llava_onevision":
        resized = torch.nn.functional.interpolate(pictures, 104, mode="bicubic", antialias=True)
        return {"input_ids": ids, "pixel_values_videos": resized[None]}
    is_row = ids == tokenizer.convert_tokens_to_ids("<image>")
    return {"input_ids": ids, "pixel_values": pictures} | (
        {"token_type_ids": is_row.long()} if model_type == "gemma3" else {}
    )


@pytest.mark.parametrize("model_type", CLIPS)
@torch.no_grad()
def test_rows_and_log_probabilities_match_transformers(tiny, tmp_path, model_type):
    video = scenes.write_video(tmp_path / "ball.mp4", scenes.garden(3, (320, 180), ball_from_s=0))
    with player(folder := tiny(model_type), "cpu", "float32") as processes:
        (whole,), (pruned,) = (processes.play(camera(video, fps=1, steps=3, ratio=each)).records for each in (0, 0.5))
    assert (whole.meta["family"], whole.grid, pruned.tokens) == ("generic", (3, 4, 4), 24)
    assert pruned.hash == record_hash(pruned.meta, whole.rows[pruned.index]) != whole.hash

    backend = LocalBackend(Checkpoint(folder), "cpu", "float32")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    frames = play(camera(video, fps=1), size=tuple(whole.meta["frame_size"]), resample="bicubic").frames
    pictures = torch.from_numpy(np.stack([frame.pixels for frame in frames])).permute(0, 3, 1, 2) / 127.5 - 1
    inputs = their_inputs(model_type, backend.prompter.tokenizer, pictures)
    outputs = model(**inputs)
    their_rows = outputs.video_hidden_states if model_type == "llava_onevision" else outputs.image_hidden_states
    assert relative_error(whole.to_torch(), their_rows.reshape(-1, 64)[:48]) < 1e-4
    for questions in ([QUESTION], [QUESTION, "Why?"]):  # alone, and on a shared prefill
        ours = backend.log_probabilities([whole], questions)[0]
        torch.testing.assert_close(ours, outputs.logits[0, -1].log_softmax(-1), atol=1e-4, rtol=0)
    tokens = model.generate(**inputs, do_sample=False, max_new_tokens=4)[0, inputs["input_ids"].shape[1] :]
    said = "".join(backend.generate([whole], QUESTION, 4)).removesuffix(CUT_SHORT)
    assert said == backend.prompter.tokenizer.decode(tokens).removesuffix("<|im_end|>") != ""
    assert not torch.allclose(backend.log_probabilities([pruned], [QUESTION])[0], ours, atol=1e-3)


def test_only_changed_steps_are_encoded_and_those_whole(tiny, tmp_path, capfd):
    video = scenes.write_video(tmp_path / "late.mp4", scenes.garden(8, (320, 180), ball_from_s=6))
    with player(tiny("internvl"), "cpu", "float32") as processes:
        result = processes.play(camera(video, fps=2, steps=16, ratio=0, reuse=True))
    (record,) = result.records
    encoded = [True, *((record.frame(n) != record.frame(n - 1)).any() for n in range(1, 16))]
    assert (any(encoded[1:12]), all(encoded[13:])) == (False, True)
    assert result.recomputed == 16 * sum(encoded)
    assert "cache_bytes" not in capfd.readouterr().err


def test_the_daemon_reads_no_shard_of_the_llm_and_misses_no_tensor(tiny, tmp_path):
    folder = copy_of(tiny("gemma3"), tmp_path)
    where = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    of_the_llm = set(where.values()) - {file for name, file in where.items() if "language_model" not in name}
    assert of_the_llm
    for file in of_the_llm:
        (folder / file).unlink()
    Encoder(Checkpoint(str(folder)), "cpu", "float32")
    name, file = next(item for item in where.items() if "mm_input_projection" in item[0])
    save_file({key: value for key, value in load_file(folder / file).items() if key != name}, folder / file)
    with pytest.raises(ConfigError, match=r"lacks the tensor .*mm_input_projection"):
        Encoder(Checkpoint(str(folder)), "cpu", "float32")


@pytest.mark.parametrize(
    ("model_type", "cause"),
    [
        ("mllama", "cross-attention"),
        ("glm4v", "several dimensions|does not run on plain square"),
        ("clip", "no vision-language model"),
        ("llava_next", "does not run on plain square pictures"),
        ("paligemma", "no chat template"),
    ],
)
def test_a_model_that_does_not_suit_is_refused_with_the_cause(tmp_path, model_type, cause):
    transformers.AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match=cause):
        family_of(Checkpoint(str(tmp_path)))


def test_a_model_that_is_not_listed_needs_no_code(tmp_path):
    transformers.LlavaConfig().save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    family = family_of(Checkpoint(str(tmp_path)))
    assert (video_grid(family, 1920, 1080, 2), family.hidden) == ((2, 24, 24), 4096)
    assert family.preprocessing(*family.frame_size(1920, 1080, 2, None)).endswith("resized=336x336")


def test_vllm_gets_the_separator_but_no_model_that_it_would_misread(tiny):
    record = make_record(grid=(2, 4, 4), width=64, counts=[16, 3])
    prompter = Prompter(tiny("llava_onevision"))
    (message,) = adapters.vllm_messages(prompter.build(record, QUESTION), prompter.family)
    assert [part["type"] for part in message["content"]] == ["prompt_embeds"] * 3 + ["text"]
    prompter = Prompter(tiny("gemma3"))
    with pytest.raises(RecordError, match="in both directions"):
        adapters.vllm_messages(prompter.build(record, QUESTION), prompter.family)


@torch.no_grad()
def test_cosmos_is_qwen_under_other_names(tiny, tmp_path):
    """Laid out as it is published: flat names, with the tower and the LLM in folders of their own."""
    qwen = Path(tiny("qwen3_vl"))
    cosmos = copy_of(qwen, tmp_path, model_type="cosmos3_omni", architectures=["Cosmos3OmniForConditionalGeneration"])
    files = {"vision_encoder/model.safetensors": {}, "transformer/diffusion_pytorch_model.safetensors": {}}
    for shard in cosmos.glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            flat = name.removeprefix("model.visual.").removeprefix("model.language_model.")
            flat = flat.replace("self_attn.q_proj", "self_attn.to_q").replace("self_attn.o_proj", "self_attn.to_out")
            list(files.values())["visual" not in name][flat] = tensor.clone()
        shard.unlink()
    for file, tensors in files.items():
        (cosmos / file).parent.mkdir()
        save_file(tensors, cosmos / file, {"format": "pt"})
    index = {"metadata": {}, "weight_map": {name: file for file, tensors in files.items() for name in tensors}}
    (cosmos / "model.safetensors.index.json").write_text(json.dumps(index))

    encoder = Encoder(Checkpoint(str(cosmos)), "cpu", "float32")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 2, 96, 128, 3), np.uint8)
    step(encoder, track := encoder.track((3, 4)), pixels[0])
    model = transformers.AutoModelForImageTextToText.from_pretrained(qwen, dtype=torch.float32)
    expected = reference_rows(model, encoder.family, torch.from_numpy(pixels))[0]
    assert (encoder.family.name, relative_error(rows_of(encoder, track), expected) < 1e-4) == ("cosmos3", True)
    record = make_record(grid=(2, 2, 3), width=192, counts=[6, 2])
    ours, theirs = (LocalBackend(Checkpoint(str(each)), "cpu", "float32") for each in (cosmos, qwen))
    torch.testing.assert_close(*(each.log_probabilities([record], [QUESTION])[0] for each in (ours, theirs)))


@pytest.mark.parametrize("model_type", ["qwen2_5_vl", "qwen3_vl"])
def test_by_default_qwen_sees_1080p_at_a_size_that_a_camera_can_afford(tiny, tmp_path, model_type):
    budget = {"size": {"shortest_edge": 4096, "longest_edge": 25_165_824}}
    ((folder := copy_of(tiny(model_type), tmp_path)) / "video_preprocessor_config.json").write_text(json.dumps(budget))
    family = family_of(Checkpoint(str(folder)))
    assert {video_grid(family, 1920, 1080, frames)[1:] for frames in (2, 8, 16)} == {(14, 26)}
    assert video_grid(family, 1920, 1080, 8, max_pixels=25_165_824)[2] >= 60
    assert video_grid(family, 320, 180, 8) == video_grid(family, 320, 180, 8, max_pixels=25_165_824)
