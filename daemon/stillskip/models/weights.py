"""Reads single tensors from a checkpoint's shards."""

from collections.abc import Callable, Sequence

import torch
from safetensors import SafetensorError, safe_open

from stillskip.errors import ConfigError, ModelError
from stillskip.models.checkpoint import Checkpoint, bare


class Weights:
    """A checkpoint's tensors, read on demand."""

    def __init__(self, checkpoint: Checkpoint, prefixes: Sequence[str], rename: Callable[[str], str] = str) -> None:
        """Only the shards with tensors that begin with `prefixes` are fetched. All names are as `rename` gives them."""
        self._model = checkpoint.name
        self._where: dict[str, tuple[str, str]] = {}
        for path in checkpoint.shards(lambda name: rename(name).startswith(tuple(prefixes))):
            try:
                with safe_open(path, "pt") as shard:
                    self._where |= {rename(bare(key)): (str(path), key) for key in shard.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise ModelError(f"model {self._model}: {path.name} is damaged: {error}") from None

    def __contains__(self, name: str) -> bool:
        return name in self._where

    def __getitem__(self, name: str) -> torch.Tensor:
        """The tensor in float32."""
        return self._read(name, None)

    def rows(self, name: str, first: int, end: int) -> torch.Tensor:
        return self._read(name, slice(first, end))

    def _read(self, name: str, rows: slice | None) -> torch.Tensor:
        if name not in self._where:
            raise ConfigError(f"model {self._model} lacks the tensor {name}")
        path, key = self._where[name]
        # Opened anew and copied out, so that no pages of a large file stay mapped.
        with safe_open(path, "pt") as shard:
            tensor = shard.get_slice(key)[rows] if rows else shard.get_tensor(key)
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise ConfigError(f"model {self._model} has quantised weights ({name} is {tensor.dtype})")
        return tensor.to(torch.float32, copy=True)

    def get(self, name: str) -> torch.Tensor | None:
        return self[name] if name in self._where else None
