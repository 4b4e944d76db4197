"""What people have taught a camera's watches: marks on moments, and the thresholds that were fitted to them."""

import base64
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from blake3 import blake3

from stillskip.fleet.store import starting_with
from stillskip.fleet.store.documents import LEARNED, RIGHT, WRONG, Parts
from stillskip.incidents.scenes import Scene
from stillskip.stored_json import StoredJson


class Topic(NamedTuple):
    """What marks are about. Watches of one camera that have the same one share their marks."""

    question: str
    zone: str | None
    looks_for: str  # with all its conditions

    @property
    def lesson_part(self) -> str:
        return LEARNED + blake3(repr(tuple(self)).encode()).hexdigest(8)


@dataclass(frozen=True)
class Mark(StoredJson):
    """A moment at which somebody has said whether a watch should have been raised."""

    id: str  # its incident's, if it has one
    is_event: bool
    question: str
    zone: str | None
    score: float | None  # None if the watch was kept quiet, so that its score is not known
    time_ns: int
    by: str
    name: str | None = None
    looks_for: str | None = None  # releases before this field stored none
    missed: bool = False
    scene: str | None = None  # in base64

    @property
    def part(self) -> str:
        return (RIGHT if self.is_event else WRONG) + self.id

    @property
    def verdict(self) -> str:
        return "missed" if self.missed else "right" if self.is_event else "wrong"

    @cached_property
    def cells(self) -> Scene | None:
        return Scene.parse(base64.b64decode(self.scene)) if self.scene else None

    def body(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name not in ("id", "is_event")}

    def is_about(self, topic: Topic) -> bool:
        return (self.question, self.zone) == topic[:2] and self.looks_for in (None, topic.looks_for)


@dataclass(frozen=True)
class Lesson(StoredJson):
    """A threshold that was fitted to a topic's marks."""

    threshold: float
    given: float | None  # the watch's own threshold then. With another, the lesson does not count.
    revision: str | None  # of the model whose scores it was fitted to
    stream: str  # that has those scores
    by: str
    time_ns: int


@dataclass(frozen=True)
class Taught:
    """One camera's marks and lessons."""

    marks: tuple[Mark, ...] = ()
    lessons: tuple[tuple[str, Lesson], ...] = ()  # each with its document's name

    @classmethod
    def of(cls, parts: Parts) -> "Taught":
        marks = (
            Mark.of(body | {"id": part.removeprefix(kind), "is_event": kind == RIGHT})
            for kind in (RIGHT, WRONG)
            for part, body in starting_with(parts, kind).items()
        )
        lessons = ((part, Lesson.of(body)) for part, body in starting_with(parts, LEARNED).items())
        return cls(tuple(marks), tuple(lessons))

    def marks_on(self, topic: Topic) -> list[Mark]:
        return [mark for mark in self.marks if mark.is_about(topic)]

    def lesson_on(self, topic: Topic, given: float | None) -> Lesson | None:
        return next((each for part, each in self.lessons if each.given == given and part == topic.lesson_part), None)

    def lesson_for(self, stream: str, given: float | None) -> Lesson | None:
        """For a process that cannot understand a question, and so has no topic: the latest for those scores."""
        return next((each for _, each in self.lessons[::-1] if (each.stream, each.given) == (stream, given)), None)
