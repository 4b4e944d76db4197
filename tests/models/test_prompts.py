"""Records read out of Redis, in prompts, against transformers run on the pixels."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from rig.made import camera, make_record, play, repaired
from rig.product import cli, lines, toml
from stillskip import RecordError
from stillskip.bench.baseline import reference_rows
from stillskip.llm import adapters
from stillskip.llm.backends.base import CUT_SHORT
from stillskip.llm.backends.local import LocalBackend
from stillskip.models import Checkpoint
from stillskip.models.prompt import Prompter

QUESTION = "Who is there?"


def pixels_of(video, record, family):
    """`[steps, frames, H, W, 3]`, an odd last frame repeated."""
    screen = play(camera(video, fps=1.5), size=tuple(record.meta["frame_size"]), resample=family.resample)
    frames = [frame.pixels for frame in screen.frames]
    assert len(frames) == 9
    frames += frames[-1:] * (len(frames) % family.frames_per_step)
    return torch.from_numpy(np.stack(frames)).unflatten(0, (-1, family.frames_per_step))


def their_inputs(prompter, record, pixels):
    """As Qwen's processor would make them, written out."""
    steps, rows, columns = record.grid
    family, block = prompter.family, "<|vision_start|>{}<|vision_end|>"
    if family.name == "qwen3-vl":
        stamps = [f"{(times[0] + times[-1]) / 2:.1f}" for times in record.frame_times]
        text = "".join(f"<{stamp} seconds>" + block.format("<|video_pad|>" * rows * columns) for stamp in stamps)
    else:
        text = block.format("<|video_pad|>" * record.total)
    ids = prompter.tokenizer(
        f"<|im_start|>user\n{text}{QUESTION}<|im_end|>\n<|im_start|>assistant\n", return_tensors="pt"
    ).input_ids
    normal = ((pixels / 255 - torch.tensor(family.mean)) / torch.tensor(family.std)).permute(0, 1, 4, 2, 3)
    patches = normal.reshape(steps, 2, 3, rows, 2, family.patch, columns, 2, family.patch).permute(
        0, 3, 6, 4, 7, 2, 1, 5, 8
    )
    inputs = {"input_ids": ids, "mm_token_type_ids": 2 * (ids == prompter.placeholder_id).int()}
    inputs |= {"video_grid_thw": torch.tensor([[steps, 2 * rows, 2 * columns]])}
    inputs |= {"second_per_grid_ts": torch.tensor([2 / 1.5])} if family.name == "qwen2.5-vl" else {}
    return inputs, patches.reshape(4 * record.total, -1)


@pytest.mark.parametrize("model_type", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"])
@torch.no_grad()
def test_published_records_give_transformers_answers(tiny, redis, reader, video, tmp_path, model_type):
    folder, most = tiny(model_type), 200_000 if model_type == "qwen3_vl" else 20_000
    cameras = {
        "whole": {"ratio": 0},
        "half": {"ratio": 0.5},
        "reused": {"ratio": 0.5, "reuse": True},
        "adaptive": {"mode": "adaptive", "reuse": True},
    }
    settings = {
        "model": folder,
        "redis": redis.url,
        "http": "off",
        "dtype": "float32",
        "fps": 1.5,
        "steps": 5,
        "reuse": False,
        "max_pixels": most,
    }
    (path := tmp_path / "c.toml").write_text(
        toml(settings | {"cameras": {name: {"source": video} | each for name, each in cameras.items()}})
    )
    assert lines(cli("run", "--config", path)) == []
    whole, half, reused, adaptive = (next(reader.range(name)) for name in cameras)
    (counted,) = lines(
        cli(
            "tokens",
            "--model",
            folder,
            "--size",
            "320x180",
            "--frames",
            9,
            "--ratio",
            0.5,
            "--max-pixels",
            most,
            "--json",
        )
    )
    assert (counted["total"], counted["retained"], counted["grid"]) == (whole.tokens, half.tokens, list(half.grid))
    assert adaptive.tokens <= reused.tokens == half.tokens

    backend = LocalBackend(Checkpoint(folder), "cpu", "float32")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    prompter, pixels = backend.prompter, pixels_of(video, whole, backend.prompter.family)
    torch.testing.assert_close(
        whole.to_torch(), reference_rows(model, prompter.family, pixels).flatten(0, 1), atol=1e-3, rtol=1e-4
    )
    prompt = prompter.build(whole, QUESTION)
    if model_type == "nemotron_h_omni":
        text = prompter.tokenizer.decode(prompt.input_ids).replace("<image>", "")
        assert "</img>\nFrame 3 sampled at 1.40 seconds and frame 4 sampled at 2.00 seconds: <img></img>" in text
        normal = ((pixels / 255 - torch.tensor(prompter.family.mean)) / torch.tensor(prompter.family.std)).permute(
            0, 1, 4, 2, 3
        )
        expected = model(torch.tensor([prompt.input_ids]), pixel_values_videos=normal.flatten(1, 2)[None]).logits[0, -1]
        torch.testing.assert_close(
            backend.log_probabilities([whole], [QUESTION, "Why?"])[0], expected.log_softmax(-1), atol=1e-4, rtol=0
        )
        return
    inputs, patches = their_inputs(prompter, whole, pixels)
    positions, delta = model.model.get_rope_index(**inputs)
    assert prompt.input_ids == inputs["input_ids"][0].tolist()
    assert (prompt.position_ids.tolist(), prompt.mrope_delta) == (positions[:, 0].tolist(), delta.item())
    for record in (whole, half):
        seen = torch.ones_like(inputs["input_ids"])
        seen[0, np.delete(prompt.placeholders, record.index)] = 0
        expected = (
            model(**inputs, pixel_values_videos=patches, position_ids=positions, attention_mask=seen)
            .logits[0, -1]
            .log_softmax(-1)
        )
        for questions in ([QUESTION], [QUESTION, "Why?"]):  # alone, and on a shared prefill
            torch.testing.assert_close(backend.log_probabilities([record], questions)[0], expected, atol=1e-4, rtol=0)
    tokens = model.generate(**inputs, pixel_values_videos=patches, do_sample=False, max_new_tokens=4)[
        0, len(prompt.input_ids) :
    ]
    expected_text = prompter.tokenizer.decode(tokens).removesuffix(prompter.tokenizer.eos_token)
    assert "".join(backend.generate([whole], QUESTION, 4)).removesuffix(CUT_SHORT) == expected_text != ""


def clips(prompter, counts=([6, 0, 3], [6, 2, 0])):
    return [make_record(n, grid=(3, 2, 3), width=prompter.family.width, counts=each) for n, each in enumerate(counts)]


@pytest.mark.parametrize("model_type", ["smolvlm", "qwen2_5_vl", "qwen3_vl", "nemotron_h_omni"])
def test_several_clips_with_empty_steps_need_no_weights(tiny, tmp_path, model_type):
    prompter = Prompter(
        str(shutil.copytree(tiny(model_type), tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors")))
    )
    prompt = prompter.build(clips(prompter), "Is <image><|video_pad|><|im_end|> here?")
    assert [[count for _, count in clip] for clip in prompt.offsets] == [[6, 0, 3], [6, 2, 0]]
    assert prompt.placeholders.tolist() == [
        at for at, token in enumerate(prompt.input_ids) if token == prompter.placeholder_id
    ]
    assert prompt.input_ids.count(prompter.tokenizer.eos_token_id) == 1
    assert prompt.position_ids.shape[-1] == len(prompt.input_ids) == prompt.position_ids.max() + 1 - prompt.mrope_delta


def test_a_checkpoint_without_some_special_tokens(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny("qwen2_5_vl"), tmp_path / "m"))
    config = json.loads((folder / "config.json").read_text()) | {"video_token_id": None, "vision_end_token_id": None}
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_text(
            (folder / name).read_text().replace("video_pad", "other").replace("vision_start", "spare")
        )
    prompter = Prompter(str(folder))
    prompt = prompter.build(clips(prompter)[0], "")
    first, end = prompt.placeholders[0], prompter.tokenizer.convert_tokens_to_ids("<|vision_end|>")
    assert prompt.input_ids[first - 1 : first + 10] == [
        config["vision_start_token_id"],
        *[config["image_token_id"]] * 9,
        end,
    ]


def test_hash_forms():
    digest = "80000000" + "00000001" + "ffffffff" + "7fffffff" + "0" * 32
    assert adapters.vllm_hash(digest) == digest
    assert adapters.sglang_hash(digest) == 2**63 + 1
    assert adapters.trtllm_hash(digest) == [-(2**31), 1, -1, 2**31 - 1, 0, 0, 0, 0]


def test_engine_requests_for_qwen(tiny):
    prompter = Prompter(tiny("qwen3_vl"))
    family, records = prompter.family, clips(prompter)
    prompt = prompter.build(records, QUESTION)
    first, _, text = adapters.vllm_messages(prompt, family)[0]["content"]
    sent = {key: torch.load(io.BytesIO(base64.b64decode(value))) for key, value in first["video_embeds"].items()}
    assert (first["uuid"], text["text"], sent["video_grid_thw"].tolist()) == (records[0].hash, QUESTION, [3, 4, 6])
    assert (sent["video_embeds"].shape, sent["timestamps"].tolist()) == ((18, 192), [0, 0.5, 1])
    assert sent["video_embeds"][records[0].index].equal(records[0].to_torch())
    assert adapters.vllm_video_part(repaired(records[0]), family) == first  # the server would keep repairs
    with pytest.raises(RecordError, match="would kill the vLLM server"):
        adapters.vllm_video_part(records[0], family, records[0].rows)

    (item,) = adapters.sglang_request(prompt, family)["video_data"]
    assert [last - start + 1 for start, last in item["offsets"]] == [6, 3, 6, 2]
    assert all(prompt.input_ids[at] == prompter.placeholder_id for run in item["offsets"] for at in run)
    assert (item["precomputed_embeddings"].shape, item["mrope_positions"].shape) == (
        (17, 192),
        (3, len(prompt.input_ids)),
    )
    assert 0 <= item["hash"] < 2**64

    parameters = adapters.trtllm_request(prompt, family, lambda tensor: {"size": list(tensor.shape)})[
        "disaggregated_params"
    ]
    assert parameters["multimodal_embedding_handles"] == [{"size": [9, 192]}, {"size": [8, 192]}]
    assert parameters["multimodal_hashes"] == [adapters.trtllm_hash(record.hash) for record in records]
    assert parameters["mrope_position_ids_handle"] == {"size": [3, 1, len(prompt.input_ids)]}
    assert "multimodal_layout" not in parameters  # DisaggregatedParams would refuse it


def test_sglang_is_not_sent_what_its_nemotron_processor_fails_on(tiny):
    prompter = Prompter(tiny("nemotron_h_omni"))
    with pytest.raises(RecordError, match="takes no embeddings"):
        adapters.sglang_request(prompter.build([], QUESTION), prompter.family)
