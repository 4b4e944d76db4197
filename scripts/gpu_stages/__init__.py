"""The stages of gpu_check.py, and what they share. On a CPU they are only rehearsed, at a small size."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

DEVICE = os.environ.get("GPU_CHECK_DEVICE", "cuda")
REHEARSAL = DEVICE == "cpu"
TOWERS = ("smolvlm", "qwen3-vl")
ROOM = Path(os.environ.get("STILLSKIP_SHARED", Path(__file__).parents[3] / "shared"), "footage/room.mp4")


def emit(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def scratch() -> Path:
    """A new folder, which goes with the stage."""
    return Path(tempfile.mkdtemp())


def model(tower: str) -> str:
    """The folder of a checkpoint with random weights. Later stages find it made."""
    import torch
    from stillskip.bench.random_models import MODEL_TYPES, write_random_checkpoint

    folder = Path(os.environ["GPU_CHECK_MODELS"], f"{tower}-{DEVICE}")
    if not folder.exists():
        write_random_checkpoint(folder.with_suffix(".part"), MODEL_TYPES[tower], REHEARSAL, DEVICE).rename(folder)
        torch.cuda.empty_cache()
    return str(folder)


def footage() -> Path:
    """`room.mp4`, or else a drawn scene, whose name says so."""
    from stillskip.bench import scenes

    if ROOM.exists() and not REHEARSAL:
        return ROOM
    frames = scenes.garden(4, (192, 128), ball_from_s=0) if REHEARSAL else scenes.garden(30)
    return scenes.write_video(scratch() / "drawn.mp4", frames)
