"""Fixtures for what is kept: a camera's visits with their pictures, and a tiny model for search."""

import io
import time

import numpy as np
import pytest

RED, GREY = (220, 30, 30), (120, 120, 120)


def pixels_of(jpeg):
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"))


def shows_visitor(jpeg):
    return bool(np.abs(pixels_of(jpeg)[45, 80].astype(int) - RED).max() < 20)


def drawn(visitor, geometry=None):
    from stillskip.records.preview import encode

    pixels = np.full((90, 160, 3), GREY, np.uint8)
    pixels[20:70, 60:100] = RED if visitor else GREY
    return encode(pixels, geometry=geometry)


class Stage:
    """Publishes clips of the stand-in engine's kind from two minutes ago on, and a picture of each step."""

    def __init__(self, writer, model, name="cam", geometry=None):
        """Without a `geometry`, they are as an earlier release stored them."""
        self.geometry = geometry
        self.writer, self.model, self.name, self.seq = writer, model, name, 0
        self.start_ns = (time.time_ns() // 10**9 - 120) * 10**9

    def play(self, *clips):
        from stillskip.records.jpegs import Jpeg

        from rig.engine import scene

        for signs in clips:
            changed = [4 * (sign != earlier) for sign, earlier in zip(signs, [None, *signs], strict=False)]
            record = scene(self.model, self.seq, signs, self.name, start_ns=self.start_ns, changed=changed)
            record.meta.update({"geometry": self.geometry.text} if self.geometry else {})
            for time_ns, sign in zip(record.time_ns, signs, strict=True):
                self.writer.outbox.picture(Jpeg(time_ns, drawn(np.max(sign) > 0, self.geometry)))
            self.writer.put(record)
            self.seq += 1
        return self


@pytest.fixture
def stage(writer, tiny):
    return Stage(writer, tiny())


@pytest.fixture(scope="session")
def tiny_search(tmp_path_factory):
    return write_search_model(tmp_path_factory.mktemp("siglip"))


def write_search_model(folder):
    """A SigLIP model with random weights."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": 8, "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 1}
    config = SiglipConfig(text_config=text, vision_config=small | {"image_size": 32, "patch_size": 16})
    SiglipModel(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "red": 2, "grey": 3}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    return str(folder)
