"""Shares out the GPU's memory for hardware decoding: a CUDA context per ingest process, and surfaces per camera."""

from collections.abc import Sequence
from dataclasses import dataclass, field

CONTEXT_BYTES = 600 * 10**6
_MAX_CONTEXTS = 4  # each takes time slices from the tower
_CONTEXTS_SHARE = 1 / 3  # of the budget, beyond the first
_SURFACES = 24  # that FFmpeg allocates for a stream, at most


def surface_bytes(pixels: int) -> int:
    return _SURFACES * pixels * 3 // 2


@dataclass(eq=False)
class DecoderUse:
    """What one ingest process holds on the GPU. Its context stays for as long as it lives."""

    has_context: bool = False
    failed: bool = False  # the context is of no more use
    surfaces: dict[int, int] = field(default_factory=dict)  # bytes, by run


def choose_decoder(
    candidates: Sequence[DecoderUse], everyone: Sequence[DecoderUse], pixels: int, budget_bytes: int
) -> DecoderUse | None:
    """The candidate that should decode a camera with NVDEC, the first among equals. None if there is no room."""
    contexts = sum(use.has_context for use in everyone)
    held_bytes = contexts * CONTEXT_BYTES + sum(sum(use.surfaces.values()) for use in everyone)
    room_bytes = budget_bytes - held_bytes - surface_bytes(pixels)
    max_contexts = min(_MAX_CONTEXTS, max(1, int(budget_bytes * _CONTEXTS_SHARE / CONTEXT_BYTES)))
    may_open = (
        sum(use.has_context and not use.failed for use in everyone) < max_contexts and room_bytes >= CONTEXT_BYTES
    )
    able = [use for use in candidates if not use.failed and (use.has_context or may_open) and room_bytes >= 0]
    return min(able, key=lambda use: (sum(use.surfaces.values()), not use.has_context), default=None)
