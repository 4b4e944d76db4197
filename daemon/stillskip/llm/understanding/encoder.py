"""Sentences of any language as vectors of one space, in which those that mean the same lie close together.

It is a BERT encoder in numpy, so that a console can run it without torch. Only the rows of the embedding table that a
text needs are read, and that table is four fifths of the model.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import numpy as np
from blake3 import blake3
from huggingface_hub import cached_assets_path
from safetensors import safe_open

from stillskip.errors import ConfigError
from stillskip.models.checkpoint import Checkpoint

_VOCABULARY = "sentencepiece.bpe.model"
_START, _END, _UNKNOWN = 0, 2, 3  # XLM-R's ids. Its other ones are SentencePiece's plus one.
_MAX_PIECES = 126


def fetch_question_model(checkpoint: Checkpoint) -> None:
    if checkpoint.config.get("model_type") != "bert" or checkpoint.file(_VOCABULARY) is None:
        raise ConfigError(f"question_model {checkpoint.name} is not a BERT model with a {_VOCABULARY}")
    checkpoint.shards()


def _gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))


class SentenceEncoder:
    """A multilingual sentence model. Its vectors have length 1."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from sentencepiece import SentencePieceProcessor
        from threadpoolctl import ThreadpoolController

        # numpy's own BLAS. On a busy machine its threads wait for each other, and a sentence takes ten times as long.
        ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)
        fetch_question_model(checkpoint)
        self._config, self._file, self._revision = checkpoint.config, checkpoint.shards()[0], checkpoint.revision
        self._pieces = SentencePieceProcessor(model_file=str(checkpoint.file(_VOCABULARY)))

    def _ids(self, text: str) -> list[int]:
        pieces = self._pieces.encode(text)[:_MAX_PIECES]
        return [_START, *(piece + 1 if piece else _UNKNOWN for piece in pieces), _END]

    def _normalised(self, x: np.ndarray, weights: dict[str, np.ndarray], name: str) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        return np.asarray(x * weights[f"{name}LayerNorm.weight"] + weights[f"{name}LayerNorm.bias"])

    def _layer(self, x: np.ndarray, weights: dict[str, np.ndarray]) -> np.ndarray:
        """`x` is `[texts, tokens, width]`."""

        def linear(name: str, rows: np.ndarray) -> np.ndarray:
            product = rows.reshape(-1, rows.shape[-1]) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
            return np.asarray(product.reshape(*x.shape[:2], -1))

        queries, keys, values = (
            linear(f"attention.self.{part}", x).reshape(*x.shape[:2], self._config["num_attention_heads"], -1)
            for part in ("query", "key", "value")
        )
        scores = queries.transpose(0, 2, 1, 3) @ keys.transpose(0, 2, 3, 1) / keys.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        attended = shares / shares.sum(-1, keepdims=True) @ values.transpose(0, 2, 1, 3)
        attended = linear("attention.output.dense", attended.transpose(0, 2, 1, 3).reshape(x.shape))
        x = self._normalised(x + attended, weights, "attention.output.")
        return self._normalised(x + linear("output.dense", _gelu(linear("intermediate.dense", x))), weights, "output.")

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Texts of one length go through together, so none is padded. One layer's weights are held at a time."""
        ids = [self._ids(text) for text in texts]
        order = sorted(range(len(texts)), key=lambda number: len(ids[number]))
        with safe_open(self._file, "numpy") as file:
            names = file.keys()

            def under(prefix: str) -> dict[str, np.ndarray]:
                own = (name for name in names if name.startswith(prefix) and "word_embeddings" not in name)
                return {name.removeprefix(prefix): file.get_tensor(name) for name in own}

            table, weights = file.get_slice("embeddings.word_embeddings.weight"), under("embeddings.")
            batches = []
            for length, numbers in groupby(order, lambda number: len(ids[number])):
                x = np.array([[table[token : token + 1][0] for token in ids[number]] for number in numbers])
                x += weights["position_embeddings.weight"][:length] + weights["token_type_embeddings.weight"][0]
                batches.append(self._normalised(x, weights, ""))
            for layer in range(self._config["num_hidden_layers"]):
                weights = under(f"encoder.layer.{layer}.")
                batches = [self._layer(x, weights) for x in batches]
        vectors = np.concatenate([x.mean(1) for x in batches])[np.argsort(order)]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def encode_once(self, texts: Sequence[str]) -> np.ndarray:
        """For texts that every process needs. Their vectors are kept in the hub's cache, if it can be written."""
        name, path = blake3(repr((self._revision, texts)).encode()).hexdigest(16), None
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path := cached_assets_path("stillskip", "phrasebook") / f"{name}.npy"))
        vectors = self.encode(texts)
        with suppress(OSError):
            if path:
                np.save(draft := path.with_suffix(f".{os.getpid()}.npy"), vectors)
                draft.replace(path)
        return vectors
