"""What the benchmark says to a peer's process, beyond what the device is told."""

from dataclasses import dataclass
from pathlib import Path

from stillskip.pipeline.messages import Load, Loaded


@dataclass(frozen=True)
class PeerLoad(Load):
    """A `Load` for a peer, which also needs the pictures' size, and a video to calibrate on."""

    size: tuple[int, int] = (512, 512)  # of the frames that it is tuned for
    video: Path | None = None  # to calibrate on


@dataclass(frozen=True)
class PeerLoaded(Loaded):
    """A peer's `Loaded`, with the batch size that it chose and its rows' cosine to float32's."""

    batch: int = 1
    cosine: float | None = None  # of its rows with transformers' float32 ones, if it rounds them
