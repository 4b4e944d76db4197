"""A record's hashes: of everything the LLM will see, and nothing that differs between runs of the same video."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from blake3 import blake3

from stillskip.records.meta import Meta
from stillskip.records.record import as_array

if TYPE_CHECKING:
    import torch

VERSION = 1


def record_hash(meta: Meta, rows: np.ndarray | torch.Tensor) -> str:
    """`rows` may be an array, or a tensor on any device and in any layout."""
    array = as_array(rows)
    texts = [str(VERSION), meta["model"], meta["revision"], meta["preprocess"], meta["dtype"]]
    parts: list[bytes | memoryview] = [
        *(text.encode() for text in texts),
        *(np.array(numbers, "<i8").tobytes() for numbers in (array.shape, meta["grid"], meta["index"])),
        np.array([time for step in meta["frame_times"] for time in step], "<f8").tobytes(),
        np.array(meta["second_per_grid_t"], "<f8").tobytes(),
        meta.get("same_hash", "").encode(),
        array.reshape(-1).view(np.uint8).data,
    ]
    return _digest(parts)


def repair_hash(of_record: str, fields: Iterable[bytes | memoryview]) -> str:
    """Repairs have their own, so that the record's stays that of the pruned clip. It ties them to that record."""
    return _digest([of_record.encode(), *fields])


def _digest(parts: Iterable[bytes | memoryview]) -> str:
    digest = blake3()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()
