"""Pictures and words as vectors of one space, by a SigLIP model. Each tower is loaded when it is first needed."""

import io
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from stillskip.errors import ConfigError
from stillskip.models import Checkpoint

_BATCH = 4
_ANYTHING = ("a person", "a room", "a street", "something", "a building", "a vehicle", "an object", "a place")
_COMMON_SHARE = 0.5


def fetch_search_model(checkpoint: Checkpoint) -> None:
    if checkpoint.config.get("model_type") != "siglip" or checkpoint.file("tokenizer.json") is None:
        raise ConfigError(f"search_model {checkpoint.name} is not a SigLIP model with a tokenizer.json")
    checkpoint.shards()


class Embedder:
    """A SigLIP model, which turns pictures and words into vectors. Any thread may use it. Its vectors have length 1."""

    def __init__(self, model: str, device: str = "cpu", threads: int = 1) -> None:
        self.name, self._device, self._threads = model, device, threads
        self._loading = threading.Lock()
        self._towers: dict[str, Any] = {}

    @cached_property
    def checkpoint(self) -> Checkpoint:
        fetch_search_model(checkpoint := Checkpoint(self.name))
        return checkpoint

    def fetch(self) -> Checkpoint:
        return self.checkpoint

    def _tower(self, kind: str) -> Any:
        with self._loading:
            import torch
            import transformers

            from stillskip.models.precision import choose_device

            torch.set_num_threads(self._threads)
            if kind not in self._towers:
                transformers.logging.set_verbosity_error()
                transformers.logging.disable_progress_bar()
                tower = getattr(transformers, kind).from_pretrained(self.checkpoint.folder, dtype=torch.float32)
                self._towers[kind] = tower.to(choose_device(self._device)).eval()
            return self._towers[kind]

    @staticmethod
    def _pooled(tower: Any, inputs: np.ndarray) -> np.ndarray:
        import torch

        with torch.inference_mode():
            vectors = tower(torch.from_numpy(inputs).to(tower.device)).pooler_output
            return np.asarray(torch.nn.functional.normalize(vectors).cpu())

    def of_pictures(self, jpegs: Sequence[bytes]) -> list[np.ndarray]:
        vectors: list[np.ndarray] = []
        for at in range(0, len(jpegs), _BATCH):
            tower = self._tower("SiglipVisionModel")
            size = (tower.config.image_size,) * 2
            images = (Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB") for jpeg in jpegs[at : at + _BATCH])
            pixels = np.array([image.resize(size, Image.Resampling.BICUBIC) for image in images], np.float32)
            vectors.extend(self._pooled(tower, pixels.transpose(0, 3, 1, 2) / 127.5 - 1))
        return vectors

    @cached_property
    def _tokenizer(self) -> Any:
        """The model was trained on text that is padded to the full length."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.checkpoint.file("tokenizer.json")))
        length = self._tower("SiglipTextModel").config.max_position_embeddings
        padding = self.checkpoint.json("tokenizer_config.json").get("pad_token", "</s>")
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(padding) or 0)
        return tokenizer

    def _of_subjects(self, subjects: Sequence[str]) -> np.ndarray:
        ids = [self._tokenizer.encode(f"this is a photo of {subject.lower()}.").ids for subject in subjects]
        return self._pooled(self._tower("SiglipTextModel"), np.array(ids))

    @cached_property
    def _of_anything(self) -> np.ndarray:
        return np.asarray(self._of_subjects(_ANYTHING).mean(0))

    def of_words(self, text: str) -> np.ndarray:
        """Bland pictures lie near all words, so some of what all words have in common is taken out."""
        vector = self._of_subjects([text])[0] - _COMMON_SHARE * self._of_anything
        return np.asarray(vector / np.linalg.norm(vector))
