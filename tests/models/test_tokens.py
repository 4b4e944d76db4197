"""Token arithmetic against transformers' own resize rules."""

import ast
import importlib.util
import math
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from rig.basics import SMALL_MODEL
from rig.product import cli, lines
from stillskip.errors import ConfigError
from stillskip.models.budget import token_lengths
from stillskip.models.nemotron import Nemotron


def their_function(module, name):
    """Run from transformers' installed source: its video processors cannot be imported without torchvision."""
    path = (
        Path(importlib.util.find_spec("transformers").origin).parent
        / "models"
        / module
        / f"video_processing_{module}.py"
    )
    (found,) = [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if getattr(node, "name", "") == name and isinstance(node, ast.FunctionDef)
    ]
    scope = {"math": math}
    exec(ast.unparse(found), scope)
    return scope[name]


def sizes(count=250):
    seeded = random.Random(5)
    for _ in range(count):
        top = seeded.choice([100, 1000, 4000])
        yield (
            seeded.randint(21, top),
            seeded.randint(21, top),
            seeded.randint(2, 17),
            seeded.choice([None, 200_000, 12_845_056]),
        )


def test_qwen_videos_and_images():
    two, three = their_function("qwen2_vl", "smart_resize"), their_function("qwen3_vl", "smart_resize")
    for width, height, frames, most in sizes():
        steps, video = math.ceil(frames / 2), [(width, height, frames)]
        expected = {
            "image": [math.prod(two(height, width, 28, 3136, most or 1_003_520)) // 28**2],
            "video": [steps * math.prod(two(height, width, 28, 100_352, most or 602_112)) // 28**2],
        }
        for family in ("qwen2-vl", "qwen2.5-vl"):
            assert token_lengths(family, [(width, height)], video, max_pixels=most) == expected
        area = math.prod(three(frames, height, width, 2, 32, 131_072, most or 786_432))
        assert token_lengths("qwen3-vl", videos=video, max_pixels=most)["video"] == [steps * area // 32**2]


def test_nemotron_videos():
    rule = their_function("nemotron_h_omni", "_compute_target_patches")
    processor = SimpleNamespace(video_target_num_patches=1024, _downsample_factor=2, video_maintain_aspect_ratio=True)
    for width, height, frames, _ in sizes():
        found = token_lengths(Nemotron(frames_per_step=2, aspect_patches=1024), videos=[(width, height, frames)])
        assert found["video"] == [math.ceil(frames / 2) * math.prod(rule(processor, height, width)) // 4]


def test_smolvlm_images():
    from transformers.models.smolvlm.image_processing_pil_smolvlm import SmolVLMImageProcessorPil

    processor = SmolVLMImageProcessorPil.from_pretrained(SMALL_MODEL)
    for width, height, _, _ in sizes():
        tiles, _, _ = processor.get_number_of_image_patches(height, width, {})
        assert token_lengths("smolvlm", [(width, height)])["image"] == [64 * tiles], (width, height)


@pytest.mark.parametrize(
    ("family", "options", "expected"),
    [
        ("smolvlm", {}, [512, 320, 256]),
        ("qwen2.5-vl", {}, [1196, 2160, 1440]),
        ("qwen2.5-vl", {"max_pixels": 12_845_056}, [1196, 3588, 5382]),
        ("qwen3-vl", {}, [364, 360, 360]),
        ("qwen3-vl", {"max_pixels": 25_165_824}, [880, 2640, 4080]),
        ("nemotron", {"ratio": 0.7}, [614, 384, 307]),
    ],
)
def test_worked_examples(family, options, expected):
    assert token_lengths(family, videos=[(640, 360, 8), (1280, 720, 5), (1920, 1080, 4)], **options) == {
        "image": [],
        "video": expected,
    }


@pytest.mark.parametrize(("tile", "total"), [(560, 6404), (448, 4100)])
def test_mllama_is_explained(tile, total):
    (line,) = lines(cli("tokens", "--family", "mllama", "--tile", tile, "--json"))
    assert line["total"] == line["max_encoder_input_len"] == total
    assert f"+ 1) = {total} per image" in line["explanation"]


@pytest.mark.parametrize("video", [(0, 10, 1), (10, 10, 0), (10**5, 10**5, 1), (8000, 10, 2)])
def test_impossible_sizes_are_refused(video):
    with pytest.raises(ConfigError):
        token_lengths("qwen2.5-vl", videos=[video])


def test_counting_and_reading_load_nothing_heavy():
    code = "import sys, stillskip.cli, stillskip.models.budget\n"
    code += "print({'torch', 'av', 'aiortc', 'transformers'} & set(sys.modules))"
    assert cli("-c", code, command=[sys.executable]).stdout == "set()\n"
