"""Keeps a model from describing what is not there.

Asked who came into an empty yard, a small model names somebody. Asked whether there is a person, it says no. So each
sentence that speaks of one of a few kinds of thing, or answers a question about one, is checked in that way.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from stillskip.llm import scoring
from stillskip.llm.backends import CUT_SHORT, Backend
from stillskip.records import Record, single_frame
from stillskip.records.frames import key_frames

_DENIAL = re.compile(r"\b(no|not|nobody|none|nothing|cannot|without|empty)\b|n't\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?\n]+(?=\s)")


@dataclass(frozen=True)
class ObjectKind:
    """A kind of thing that models invent: the words for it, and the yes/no question that checks it."""

    name: str
    question: str
    words: str

    def is_in(self, text: str) -> bool:
        return re.search(rf"\b({self.words})s?\b", text, re.IGNORECASE) is not None


KINDS = (
    ObjectKind(
        "person",
        "Is there a person in this image?",
        r"who(?=[^.]*\?)|^who|person|people|(?:wo)?m[ae]n|child(?:ren)?|boy|girl|lady|guy|kid|human|individual|pedestrian"
        r"|worker|visitor|intruder|(?:some|any)(?:one|body)|he|she",
    ),
    ObjectKind(
        "vehicle", "Is there a vehicle in this image?", r"vehicle|car(?! park)|truck|lorry|van|bus(?:es)?|suv|taxi"
    ),
    ObjectKind(
        "animal", "Is there an animal in this image?", "animal|dog|cat|bird|horse|cow|deer|fox|bear|squirrel|pet"
    ),
    ObjectKind(
        "fire", "Is there smoke or fire?", r"fire(?! (?:hydrant|truck|escape|extinguisher))|flame|smoke|burning"
    ),
    ObjectKind("weapon", "Is there a weapon in this image?", "weapon|gun|rifle|pistol|knife"),
)


def _sentences(pieces: Iterable[str]) -> Iterator[str]:
    text = ""
    for piece in pieces:
        if piece == CUT_SHORT:
            yield from filter(None, (text, CUT_SHORT))
            return
        text += piece
        while end := _SENTENCE_END.search(text):
            yield text[: end.end()]
            text = text[end.end() :]
    if text.strip():
        yield text


def claims(sentence: str, question: str = "") -> list[ObjectKind]:
    """The kinds that it says are there."""
    denial = _DENIAL.search(sentence)
    affirmed = sentence[: denial.start()] if denial and len(sentence[: denial.start()].split()) > 4 else sentence
    if denial and affirmed is sentence:
        return []
    named = [kind for kind in KINDS if kind.is_in(affirmed)]
    presumed = [kind for kind in KINDS if kind.is_in(question)]
    # Of "a person or a car", the answer says itself which it was.
    return named + (presumed if len(presumed) == 1 else [])


def checked(pieces: Iterable[str], question: str, is_there: Callable[[ObjectKind], bool]) -> Iterator[str]:
    """Sentence by sentence, up to the first that claims what is not there: the rest would build on it."""
    said = False
    for sentence in _sentences(pieces):
        if missing := next((kind for kind in claims(sentence, question) if not is_there(kind)), None):
            if sentence != CUT_SHORT and (not said or missing.is_in(question)):
                yield f"{' ' * said}No {missing.name} can be seen."
            if sentence != CUT_SHORT:
                return
        said = True
        yield sentence


def _one_by_one(clip: Record) -> list[Record]:
    return [single_frame(clip, step) for step in range(clip.grid[0])]


def true_frames(backend: Backend, record: Record, steps: Sequence[int] | None = None) -> list[Record]:
    """The `key_frames` of a record, in the form that its model takes best."""
    clip = key_frames(record, steps)
    # An engine would prune Qwen's clip again, and its positions assume even steps. Single frames escape both.
    return _one_by_one(clip) if backend.prompter.family.mrope else [clip]


def grounded(backend: Backend, clips: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
    """The answer about `clips`, as far as one of their key frames bears it out."""
    frames = [frame for clip in clips for frame in _one_by_one(key_frames(clip))]

    @cache
    def is_there(kind: ObjectKind) -> bool:
        asked = scoring.Question(kind.question)
        readings = (scoring.read(backend, frame, [asked])[asked] for frame in reversed(frames))
        return any(isinstance(score, float) and score >= scoring.THERE_FROM for score in readings)

    # The answer is taken whole first: with one request allowed in flight, a check could not be made beside it.
    return checked(list(backend.generate(clips, question, max_tokens)), question, is_there)
