"""What the benchmark says to a peer's process, beyond what the device is told."""

from dataclasses import dataclass
from pathlib import Path

from stillskip.pipeline.messages.device import Load, Loaded


@dataclass(frozen=True)
class PeerLoad(Load):
    size: tuple[int, int] = (512, 512)  # of the frames that it is tuned for
    video: Path | None = None  # to calibrate on


@dataclass(frozen=True)
class PeerLoaded(Loaded):
    batch: int = 1
    cosine: float | None = None  # of its rows with transformers' float32 ones, if it rounds them
