"""FFmpeg's own log, which alone tells of some faults. It quotes URLs, so it is searched and never shown."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import av.logging


class FfmpegLog:
    """The lines that FFmpeg has logged on this thread."""

    def __init__(self, lines: list[tuple[int, str, str]]) -> None:
        self._lines = lines

    def take(self) -> str:
        """What this thread's calls have logged since the last time."""
        text = "".join(message for _, _, message in self._lines)
        self._lines.clear()
        return text


@contextmanager
def ffmpeg_log() -> Iterator[FfmpegLog]:
    logging.getLogger("libav").setLevel(logging.CRITICAL + 1)  # where other threads' lines go
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as lines:
        yield FfmpegLog(lines)
