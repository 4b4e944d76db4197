"""The files that `stillskip eval` reads: watches, with the right answers for clips and stills."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from stillskip import limits
from stillskip.config import Camera, Config, Seconds, Strict, Table, Watch, ZoneName, validate
from stillskip.config.checks import named_in_all
from stillskip.config.fields import CheckedRegion
from stillskip.config.load import read_toml
from stillskip.errors import ConfigError
from stillskip.pipeline.ingest.sources.file import check_file
from stillskip.text_files import decode_text, read_table


def _in_order(times: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= times[0] <= times[1]:
        raise ValueError("must be [from, to] in seconds")
    return times


Times = Annotated[tuple[Seconds, Seconds], AfterValidator(_in_order)]
_Share = Annotated[float, Field(gt=0, le=1)]


class Labelled(Strict):
    """A file with labels. All go by a watch's name, or else its question."""

    file: Path
    heights: dict[str, _Share] = Field({})  # of the subject, as a share of the picture's
    zones: dict[ZoneName, CheckedRegion] = Field({})


class LabelledClip(Labelled):
    """A video, with the times at which each watch's answer is yes."""

    events: dict[str, tuple[Times, ...]] = Field({})
    unsure: dict[str, tuple[Times, ...]] = Field({})


class LabelledStill(Labelled):
    """A picture, with the right answers of some watches. The others are not asked."""

    answers: dict[str, bool] = Field(min_length=1, description="a table such as { person = true }")


class _File(Strict):
    """The labels file, as it is written."""

    watch: tuple[Watch, ...] = ()
    clip: tuple[LabelledClip, ...] = ()
    still: tuple[LabelledStill, ...] = ()
    tolerance: Seconds = Field(2, ge=0, description="0s or more")


class _Row(Strict):
    """One line of a CSV of stills. Its other columns are the user's own."""

    model_config = ConfigDict(extra="ignore")
    file: Path
    question: str
    answer: bool = Field(description="yes or no")
    height_share: _Share | None = Field(None, description="in (0, 1]")


def _csv_rows(path: Path) -> list[_Row]:
    try:
        _, rows = read_table(decode_text(path.read_bytes()), {"file", "question", "answer"}, limits.SEGMENTS)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise ConfigError(f"{path} is not a CSV file in UTF-8: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    for row in (row for row in rows if row.problem):
        raise ConfigError(f"{path} line {row.line}: {row.problem}")
    return [validate(_Row, row.cells, f"{path} line {row.line}: ") for row in rows]


def _read_csv(path: Path) -> _File:
    rows, stills = _csv_rows(path), dict[Path, Table]()
    for row in rows:
        still = stills.setdefault(row.file, {"file": row.file, "answers": {}, "heights": {}})
        if still["answers"].setdefault(row.question, row.answer) != row.answer:
            raise ConfigError(f"{path} answers {row.question!r} both yes and no for {row.file}")
        still["heights"] |= {row.question: row.height_share} if row.height_share else {}
    watches = [{"question": each} for each in dict.fromkeys(row.question for row in rows)]
    return validate(_File, {"watch": watches, "still": list(stills.values())})


def label_of(watch: Watch) -> str:
    return watch.name or watch.question


@dataclass(frozen=True)
class Labels:
    """The checked contents of a labels file."""

    watches: tuple[Watch, ...]
    clips: list[tuple[LabelledClip, Camera]]
    stills: list[tuple[LabelledStill, Camera]]
    tolerance_s: float


def _check_watches(watches: tuple[Watch, ...]) -> None:
    if any(watch.reports_values or watch.schedule for watch in watches):
        raise ConfigError("eval scores yes/no watches that are always on: leave out choices, schema and schedule")
    for watch in watches:
        members = [
            *named_in_all(watch, watches),
            *(each for each in watch.also if not isinstance(each, str) and each.zone),
        ]
        if any(member.zone != watch.zone for member in members):
            raise ConfigError(f"eval scores one zone at a time, and {label_of(watch)} has conditions in several")


def read_labels(path: Path, config: Config) -> Labels:
    """A TOML file without watches of its own is about those at the top of the configuration."""
    given = _read_csv(path) if path.suffix.lower() == ".csv" else validate(_File, read_toml(path))
    if not (given.clip or given.still):
        raise ConfigError(f"{path} has no clip and no still")
    if not (watches := given.watch or config.settings.watch):
        raise ConfigError(f"{path} has no [[watch]]")
    _check_watches(watches)
    names = list(dict.fromkeys(map(label_of, watches)))

    def camera_for(each: Labelled, *tables: dict[str, object]) -> Camera:
        for name in set[str]().union(each.heights, *tables) - set(names):
            raise ConfigError(f"{each.file} has labels for {name!r}, which is no watch; there are: {', '.join(names)}")
        camera = config.camera("eval", {"source": str(path.parent / each.file.expanduser()), "zones": each.zones})
        if problem := check_file(camera):
            raise ConfigError(problem)
        return camera

    clips = [(clip, camera_for(clip, {**clip.events, **clip.unsure})) for clip in given.clip]
    stills = [(still, camera_for(still, {**still.answers})) for still in given.still]
    return Labels(watches, clips, stills, given.tolerance)
