"""Reads a folder or glob of recordings as one camera."""

import glob
import os
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from stillskip import limits
from stillskip.errors import CameraUnfit, SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.demux import Demuxer
from stillskip.pipeline.ingest.sources.ffmpeg import open_file
from stillskip.pipeline.ingest.sources.recording_times import named_time
from stillskip.runtime import log
from stillskip.units import NS

# What recorders keep beside their video.
_NOT_VIDEO = re.compile(r"\.(jpe?g|png|gif|webp|bmp|txt|log|json|xml|ini|idx|db|srt|vtt|m3u8?|md|toml)$", re.IGNORECASE)
_NAMES_EXACT_S, _OVERLAP_S = 2.0, 10.0


def is_several(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and bool(re.search(r"[*?[]", str(path))))


def _natural(path: Path) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path).lower()))]


def listed(path: Path) -> list[Path]:
    """In the order of their times if all name one, or else of their names, with numbers compared as numbers."""
    pattern = os.path.join(glob.escape(str(path)), "**") if path.is_dir() else str(path)
    files = []
    for name in glob.iglob(pattern, recursive=True):
        if os.path.isfile(name) and not _NOT_VIDEO.search(name):
            files.append(Path(name))
        if len(files) > limits.SEGMENTS:
            raise SourceError(f"it is over the limit of {limits.SEGMENTS} files")
    if not files:
        raise SourceError("the folder holds no video files" if path.is_dir() else "no such file, and none matches")
    times = {file: time for file in files if (time := named_time(file))}
    files.sort(key=_natural)
    return sorted(files, key=times.__getitem__) if len(times) == len(files) else files


def named_start(path: Path) -> datetime | None:
    """When the recordings of a file, folder or glob begin. None unless each one's name or folders say when it does."""
    try:
        times = [named_time(file) for file in (listed(path) if is_several(path) else [path])]
    except SourceError:  # whoever reads them says why
        return None
    return times[0] if all(times) else None


def _named_offsets_s(files: Sequence[Path], camera: str) -> list[float]:
    """From the first, by the times in their names. All are 0 unless every name has one."""
    times = {file: time for file in files if (time := named_time(file))}
    if (unnamed := next((file for file in files if file not in times), None)) is None:
        return [(time - times[files[0]]).total_seconds() for time in times.values()]
    if len(files) > 1:
        text = "a file's name gives no time, so the recordings are not placed by their names, but played end to end"
        log.warning(text, camera=camera, file=str(unnamed))
    return [0.0] * len(files)


def _play(feed: Feed, file: Path, at_s: float) -> tuple[float, float]:
    """The seconds that it had, and those that it lacks."""
    with open_file(feed.camera, file, feed.nvdec.gpu_to_open()) as container:
        reading = Demuxer(container, feed)
        try:
            reading.run(first_pts=at_s)
        except SourceError as error:
            if not reading.reached_s or isinstance(error, CameraUnfit):
                raise
            feed.damage()
        return reading.reached_s, reading.missing_s


def read(feed: Feed) -> None:
    """Each follows the last without a break, unless its name or a damaged file says that time is missing."""
    files, start_ns = listed(feed.camera.path), feed.file_start_ns
    offsets_s, has_warned = _named_offsets_s(files, feed.camera.name), False
    reached_s = missing_s = length_s = 0.0
    problem: SourceError | None = None
    for file, named_s in zip(files, offsets_s, strict=True):
        begins_s = max(reached_s, named_s) if any(offsets_s) else reached_s + missing_s
        if any(offsets_s) and begins_s > named_s + _OVERLAP_S and not has_warned:
            has_warned, text = True, "recordings overlap, so some are dated late; give each camera's files on their own"
            log.warning(text, camera=feed.camera.name, file=str(file), late_s=round(begins_s - named_s))
        if missing_s or begins_s > reached_s + _NAMES_EXACT_S:
            since_ns, until_ns = (start_ns + round(seconds * NS) for seconds in (reached_s, begins_s))
            feed.skip("damaged_file" if missing_s else "no_recording", since_ns, until_ns)
            reached_s = begins_s
        try:
            length_s, missing_s = _play(feed, file, reached_s)
            reached_s += length_s
        except CameraUnfit:
            raise
        except SourceError as error:
            log.warning("a file is skipped", camera=feed.camera.name, file=str(file), error=str(error))
            problem, missing_s = error, max(length_s, 1e-3)  # as long as the one before it, for all we know
        if feed.stopping.is_set():
            return
    if problem and not length_s:
        raise SourceError(f"none of its files can be read: {problem}")
    feed.file_ended(missing_s)
