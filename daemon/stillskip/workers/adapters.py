"""The released path of `stillskip.llm.adapters`."""

from stillskip.llm.adapters import (
    joint_hash,
    sglang_hash,
    sglang_request,
    trtllm_hash,
    trtllm_request,
    vllm_hash,
    vllm_messages,
    vllm_video_part,
)

__all__ = [
    "joint_hash",
    "sglang_hash",
    "sglang_request",
    "trtllm_hash",
    "trtllm_request",
    "vllm_hash",
    "vllm_messages",
    "vllm_video_part",
]
