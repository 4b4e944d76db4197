"""The videos that the benchmark makes for itself."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from stillskip.bench import scenes

STILL, HD = "still scene", "quiet 1080p"
STILL_S = 30
_HD_SIZE, _HD_RATE, _HD_BITS_PER_S, _HD_DRAWN_S = (1920, 1080), 25, 4 * 10**6, 2


@dataclass(frozen=True)
class Input:
    """A video that the benchmark plays, with the question to ask about it."""

    name: str
    path: Path
    question: str


def make_inputs(folder: Path, files: list[Path], questions: list[str], hd: bool) -> list[Input]:
    """The made ones show the first file's first frame, with sensor noise."""
    picture = scenes.first_frame(files[0]) if files else np.asarray(scenes.backdrop())
    still = scenes.write_video(folder / "still.mp4", scenes.noisy(itertools.repeat(picture, STILL_S * scenes.RATE)))
    inputs = [Input(STILL, still, questions[0])]
    if hd:
        large = np.asarray(Image.fromarray(picture).resize(_HD_SIZE, Image.Resampling.LANCZOS))
        frames = scenes.noisy(itertools.repeat(large, _HD_DRAWN_S * _HD_RATE))
        drawn = scenes.write_video(folder / "drawn.mp4", frames, _HD_RATE, _HD_BITS_PER_S)
        inputs.append(Input(HD, scenes.looped(drawn, folder / "hd.mp4", STILL_S // _HD_DRAWN_S), questions[0]))
    files = files or [scenes.write_video(folder / "garden.mp4", scenes.garden())]
    for number, path in enumerate(files):
        unique = [each.name for each in files].count(path.name) == 1
        inputs.append(Input(path.name if unique else str(path), path, questions[min(number, len(questions) - 1)]))
    return inputs
