"""Turns a `Prompt` into a request for vLLM, SGLang or TensorRT-LLM, and our hash into each one's form."""

import base64
import io
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from blake3 import blake3

from stillskip.errors import RecordError
from stillskip.llm.vllm_connector.references import Reference
from stillskip.models import Family
from stillskip.models.prompt import Prompt
from stillskip.records import Record
from stillskip.records.record import as_tensor


def vllm_hash(digest: str) -> str:
    return bytes.fromhex(digest).hex()


def sglang_hash(digest: str) -> int:
    """Its first 64 bits: SGLang overflows on more."""
    return int(digest[:16], 16)


def trtllm_hash(digest: str) -> list[int]:
    """Eight big-endian signed 32-bit integers."""
    return list(struct.unpack(">8i", bytes.fromhex(digest)))


def joint_hash(records: Sequence[Record]) -> str:
    """For several clips that an engine takes as one item."""
    return records[0].hash if len(records) == 1 else blake3("".join(r.hash for r in records).encode()).hexdigest()


def _packed(tensor: torch.Tensor) -> str:
    buffer = io.BytesIO()
    torch.save(tensor, buffer)
    return base64.b64encode(buffer.getvalue()).decode()


def _packed_scalar(value: np.ndarray) -> str:
    """vLLM takes lists as JSON, but no single number. torch's format would add 2 kB to it."""
    buffer = io.BytesIO()
    np.save(buffer, value)
    return base64.b64encode(buffer.getvalue()).decode()


def _grid_thw(record: Record, family: Family) -> list[int]:
    steps, rows, columns = record.grid
    return [steps, rows * family.merge, columns * family.merge]


def vllm_video_part(record: Record, family: Family, rows: np.ndarray | None = None) -> dict[str, Any]:
    """A `video_embeds` part. `rows` defaults to the plain refill, and anything less than the whole grid is refused.

    The server prunes again, and finds our tokens only if the rest are exact copies. Repairs would compete with them.
    """
    rows = record.refill(pruned=True).reshape(record.total, -1) if rows is None else rows
    if rows.shape != (record.total, family.width):
        raise RecordError(
            f"video_embeds must be the whole grid, {(record.total, family.width)}, not {rows.shape}: "
            "pruned rows would kill the vLLM server"
        )
    data = {
        "video_embeds": _packed(as_tensor(rows)),
        "video_grid_thw": _packed(torch.tensor(_grid_thw(record, family))),
    }
    data |= {name: _packed(torch.from_numpy(value)) for name, value in family.vllm_video_fields(record).items()}
    return {"type": "video_embeds", "uuid": vllm_hash(record.hash), "video_embeds": data}


def vllm_reference_part(record: Record, family: Family) -> dict[str, Any]:
    """A `video_embeds` part without any rows, for a server with our connector. It reads them from Redis."""
    fields = {"video_grid_thw": np.array(_grid_thw(record, family))} | family.vllm_video_fields(record)
    data = {name: value.tolist() if value.ndim else _packed_scalar(value) for name, value in fields.items()}
    return {"type": "video_embeds", "uuid": str(Reference.to(record)), "video_embeds": data}


def vllm_messages(prompt: Prompt, family: Family, by_reference: bool = False) -> list[dict[str, Any]]:
    """`messages` for `/v1/chat/completions`. Through `prompt_embeds`, Qwen would lose mRoPE and deepstack.

    `by_reference` is for Qwen on a server with our connector.
    """
    if family.vllm_problem and prompt.records:
        raise RecordError(f"{family.vllm_problem}; use the in-process back end")
    if family.mrope and prompt.records:
        parts = [(vllm_reference_part if by_reference else vllm_video_part)(each, family) for each in prompt.records]
        parts.append({"type": "text", "text": prompt.question})
    else:
        parts = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "prompt_embeds", "data": _packed(as_tensor(part.rows))}
            for part in prompt.content
        ]
    return [{"role": "user", "content": parts}]


def _split_runs(places: np.ndarray) -> list[np.ndarray]:
    """Into unbroken runs."""
    return np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)


def sglang_request(prompt: Prompt, family: Family) -> dict[str, Any]:
    """Keyword arguments for `sglang.Engine.generate`. It takes one such item per request, so clips are joined."""
    if family.sglang_problem:
        raise RecordError(f"{family.sglang_problem}; use vLLM or the in-process back end")
    item = {
        "format": "processor_output",
        "modality": "VIDEO",
        "input_ids": torch.tensor([prompt.input_ids]),
        "precomputed_embeddings": torch.cat([record.to_torch() for record in prompt.records]),
        "offsets": [(int(run[0]), int(run[-1])) for run in _split_runs(prompt.placeholders)],
        "hash": sglang_hash(joint_hash(prompt.records)),
    }
    if family.mrope:
        item["mrope_positions"] = torch.from_numpy(prompt.position_ids)
        item["mrope_position_delta"] = torch.tensor([[prompt.mrope_delta]])
    return {"input_ids": prompt.input_ids, "video_data": [item]}


def trtllm_request(prompt: Prompt, family: Family, share: Callable[[torch.Tensor], dict[str, Any]]) -> dict[str, Any]:
    """Prompt token ids, and keyword arguments for `tensorrt_llm.DisaggregatedParams`.

    `share` makes a handle on the engine's host: `lambda t: SharedTensorContainer.from_tensor(t).dump_to_dict()`.
    """
    parameters: dict[str, Any] = {
        "request_type": "context_and_generation",
        "multimodal_embedding_handles": [share(record.to_torch()) for record in prompt.records],
        "multimodal_hashes": [trtllm_hash(record.hash) for record in prompt.records],
    }
    if family.mrope:
        parameters["mrope_position_ids_handle"] = share(torch.from_numpy(prompt.position_ids)[:, None])
        parameters["mrope_position_deltas_handle"] = share(torch.tensor([[prompt.mrope_delta]], dtype=torch.int32))
    return {
        "prompt_token_ids": prompt.input_ids,
        "retained_token_counts": [record.counts for record in prompt.records],
        "disaggregated_params": parameters,
    }
