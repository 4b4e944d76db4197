"""The file that `stillskip eval` reads: watches, and clips with the times at which each watch's answer is yes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from stillskip.config import Camera, Config, Seconds, Strict, Watch, ZoneName, validate
from stillskip.config.fields import CheckedRegion
from stillskip.config.load import read_toml
from stillskip.errors import ConfigError
from stillskip.pipeline.ingest.sources.file import check_file


def _in_order(times: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= times[0] <= times[1]:
        raise ValueError("must be [from, to] in seconds")
    return times


Times = Annotated[tuple[Seconds, Seconds], AfterValidator(_in_order)]


class LabelledClip(Strict):
    """A video, with the times at which each watch's answer is yes."""

    file: Path
    events: dict[str, tuple[Times, ...]] = Field({})  # by a watch's name, or else its question
    unsure: dict[str, tuple[Times, ...]] = Field({})
    zones: dict[ZoneName, CheckedRegion] = Field({})


class _File(Strict):
    """The labels file, as it is written."""

    watch: tuple[Watch, ...] = ()
    clip: tuple[LabelledClip, ...] = Field(min_length=1, description="one table or more")
    tolerance: Seconds = Field(2, ge=0, description="0s or more")


def label_of(watch: Watch) -> str:
    return watch.name or watch.question


@dataclass(frozen=True)
class Labels:
    """The checked contents of a labels file."""

    watches: tuple[Watch, ...]
    clips: list[tuple[LabelledClip, Camera]]
    tolerance_s: float


def read_labels(path: Path, config: Config) -> Labels:
    """Without watches of its own, it is about those at the top of the configuration."""
    given = validate(_File, read_toml(path))
    watches = given.watch or config.settings.watch
    if not watches:
        raise ConfigError(f"{path} has no [[watch]]")
    if any(watch.choices or watch.schedule for watch in watches):
        raise ConfigError("eval scores yes/no watches that are always on: leave out choices and schedule")
    names, clips = list(dict.fromkeys(map(label_of, watches))), []
    for clip in given.clip:
        for name in (clip.events.keys() | clip.unsure.keys()) - set(names):
            raise ConfigError(f"{clip.file} has times for {name!r}, which is no watch; there are: {', '.join(names)}")
        camera = config.camera("eval", {"source": str(path.parent / clip.file.expanduser()), "zones": clip.zones})
        if problem := check_file(camera):
            raise ConfigError(problem)
        clips.append((clip, camera))
    return Labels(watches, clips, given.tolerance)
