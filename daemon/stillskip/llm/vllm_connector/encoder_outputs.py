"""A record in the form that vLLM's Qwen models leave in its encoder cache, after their own pruning."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from stillskip_kernels import compute_retention_mask

from stillskip.errors import ConfigError, RecordError
from stillskip.models.budget import retained
from stillskip.models.prompt import Prompter
from stillskip.models.qwen2 import VISION_START, Qwen25VL
from stillskip.models.qwen3 import Qwen3VL
from stillskip.models.weights import Weights
from stillskip.records import Record
from stillskip.records.record import as_tensor

# In checkpoints of transformers 5, of earlier ones, and of Cosmos.
_EMBEDDINGS = ("language_model.embed_tokens.weight", "embed_tokens.weight")


def at_ratio(record: Record, ratio: float) -> Record:
    """With exactly as many rows as a server expects at that ratio: its own, unless they are more or fewer."""
    if record.tokens == retained(record.grid, ratio):
        return record
    dense = record.refill(pruned=True).reshape(record.total, -1)
    index = np.flatnonzero(compute_retention_mask(as_tensor(dense), record.grid, 1, ratio).numpy())
    counts = np.bincount(index // (record.total // record.grid[0]), minlength=record.grid[0])
    return replace(record, meta=record.meta | {"index": index.tolist(), "counts": counts.tolist()}, rows=dense[index])


class EncoderOutputs:
    """The maker of one server's cache entries. `ratio` is its pruning rate, or 0."""

    def __init__(self, prompter: Prompter, ratio: float) -> None:
        self._prompter, self._family = prompter, prompter.family
        if not self._family.mrope:
            raise ConfigError(f"the connector is for Qwen's models; {self._family.title} needs none")
        self.ratio = ratio if isinstance(self._family, Qwen25VL | Qwen3VL) else 0  # vLLM does not prune Qwen2-VL
        if self.ratio and isinstance(self._family, Qwen3VL):
            weights = Weights(prompter.checkpoint, _EMBEDDINGS)
            name = next((each for each in _EMBEDDINGS if each in weights), _EMBEDDINGS[0])
            self._embedding = cache(lambda token: weights.rows(name, token, token + 1)[0])

    def of(self, record: Record, dtype: torch.dtype) -> torch.Tensor:
        checkpoint = self._prompter.checkpoint
        if record.meta["revision"] != checkpoint.revision and not checkpoint.local:  # a folder may be a copy
            raise RecordError(f"{record.id} fits {record.model} ({record.meta['revision']}), not {checkpoint.name}")
        if record.rows.shape[1] != self._family.width:
            raise RecordError(f"{record.id} fits {record.model}, not {checkpoint.name}")
        record = at_ratio(record, self.ratio)
        if not self.ratio:
            return record.to_torch().to(dtype)
        rows, columns = self._with_text(record) if isinstance(self._family, Qwen3VL) else self._alone(record)
        return torch.cat([rows.to(dtype), torch.from_numpy(columns).to(dtype)], 1)

    def _alone(self, record: Record) -> tuple[torch.Tensor, np.ndarray]:
        """Qwen2.5-VL's rows, and for each its three positions and the grid's width."""
        prompt = self._prompter.bare_clip(record)
        positions = prompt.position_ids[:, prompt.placeholders]
        return record.to_torch(), np.c_[(positions - positions[:, :1]).T, np.full(record.tokens, record.grid[2])]

    def _with_text(self, record: Record) -> tuple[torch.Tensor, np.ndarray]:
        """Qwen3-VL's rows among their timestamps and markers. Each has three positions, and two flags for its kind."""
        prompt = self._prompter.bare_clip(record)
        ids = np.array(prompt.input_ids)
        is_row, (start,) = ids == self._prompter.placeholder_id, self._prompter.encode(VISION_START)
        rows = torch.zeros(len(ids), self._family.width)
        rows[is_row] = record.to_torch().float()
        rows[~is_row, : self._family.hidden] = torch.stack([self._embedding(int(token)) for token in ids[~is_row]])
        return rows, np.c_[prompt.position_ids.T, ids == start, is_row]
