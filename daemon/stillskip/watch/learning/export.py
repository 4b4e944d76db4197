"""A watch's marks as labelled stills, for `stillskip eval`."""

from pathlib import Path
from typing import Any

import tomli_w

from stillskip.config import Table
from stillskip.errors import ConfigError, NotFound, StillskipError
from stillskip.watch.learning.teacher import Teacher
from stillskip.watch.scores.criteria import Criterion

LABELS = "labels.toml"


def _condition(part: Criterion) -> Table:
    values = {"question": part.question.text, "looks_for": part.question.text, "negate": part.negate}
    return values | ({"threshold": part.threshold} if part.threshold else {})


def export_marks(teacher: Teacher, folder: Path) -> tuple[int, int]:
    """Returns how many it has written, and how many have no picture any more. The pictures are masked as of now."""
    watch, parts, incidents = teacher.watch, teacher.criteria.parts, teacher.incidents
    if not teacher.criteria.is_in_one_zone:
        raise ConfigError("a still shows one zone, and that watch has conditions in several")
    if (folder / LABELS).exists():
        raise ConfigError(f"{folder / LABELS} exists already; name another folder")
    name, pictures = watch.name or "watch", {}
    for mark in teacher.marks:
        try:
            pictures[mark] = (
                incidents.picture_at(teacher.source, mark.time_ns) if mark.missed else incidents.picture(mark.id)
            )
        except NotFound:
            continue
    if not pictures:
        raise NotFound("that watch has no mark whose picture is still stored")
    own, *others = map(_condition, parts)
    labels: dict[str, Any] = {"watch": [own | {"name": name} | ({"all": others} if others else {})], "still": []}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for mark, picture in pictures.items():
            (folder / (file := f"{mark.verdict}-{mark.id}.jpg")).write_bytes(picture)
            labels["still"].append({"file": file, "answers": {name: mark.is_event}})
        (folder / LABELS).write_text(tomli_w.dumps(labels), "utf-8")
    except OSError as error:
        raise StillskipError(f"cannot write to {folder}: {error.strerror}") from None
    return len(pictures), len(teacher.marks) - len(pictures)
