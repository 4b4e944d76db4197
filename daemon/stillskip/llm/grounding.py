"""Keeps a model from describing what is not there.

Asked who came into an empty yard, a model may name somebody. Asked whether there is a person, it says no. So whatever
speaks of one of a few kinds of thing, or answers a question about one, is checked in that way as it is written.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from queue import SimpleQueue

from stillskip.config import RAISE_AT
from stillskip.config.watch import PRESETS
from stillskip.llm import scoring
from stillskip.llm.backends import CUT_SHORT, Backend
from stillskip.records import Record
from stillskip.records.frames import key_frames, one_by_one, single_frames

_HELD_WORDS = 5  # of each sentence, until it is known whether it is a denial and what its subject is
_DENIAL = re.compile(r"\b(no|not|nobody|none|nothing|cannot|without|empty)\b|n't\b", re.IGNORECASE)
_WORD = re.compile(r"\s*\S+(?=\s)")


@dataclass(frozen=True)
class ObjectKind:
    """A kind of thing that models invent: the words for it, and the yes/no question that checks it."""

    name: str
    question: str
    words: str

    def is_in(self, text: str) -> bool:
        return re.search(rf"\b({self.words})s?\b", text, re.IGNORECASE) is not None

    @property
    def absence(self) -> str:
        return f"No {self.name} can be seen."


_THINGS = (
    ObjectKind(
        "person",
        PRESETS["person"],
        r"who(?=[^.]*\?)|^who|person|people|(?:wo)?m[ae]n|child(?:ren)?|boy|girl|lady|guy|kid|human|individual|pedestrian"
        r"|worker|visitor|intruder|(?:some|any)(?:one|body)|he|she",
    ),
    ObjectKind("vehicle", PRESETS["vehicle"], r"vehicle|car(?! park)|truck|lorry|van|bus(?:es)?|suv|taxi"),
    ObjectKind("animal", PRESETS["animal"], "animal|dog|cat|bird|horse|cow|deer|fox|bear|squirrel|pet"),
    ObjectKind("fire", PRESETS["fire"], r"fire(?! (?:hydrant|truck|escape|extinguisher))|flame|smoke|burning"),
    ObjectKind("weapon", "Is there a weapon in this image?", "weapon|gun|rifle|pistol|knife"),
)
KINDS = (
    *_THINGS,
    ObjectKind("child", "Is there a child in this image?", "child(?:ren)?|boy|girl|kid|baby|toddler"),
    ObjectKind(
        "accident", "Is there an accident in this image?", "accident|collision|crash(?:e[sd]|ing)?|collid(?:e|ed|ing)"
    ),
    ObjectKind("fight", PRESETS["fight"], "fight(?:ing)?|brawl|attack(?:ed|ing)?|assault|punch(?:es|ing)?"),
    ObjectKind("fall", PRESETS["person_down"], r"fallen|collapsed|unconscious|lying on the (?:floor|ground)"),
)


def _words(pieces: Iterable[str]) -> Iterator[str]:
    """Each with the space before it."""
    text = ""
    for piece in pieces:
        if piece == CUT_SHORT:
            yield from filter(None, (text, CUT_SHORT))
            return
        text += piece
        while word := _WORD.match(text):
            yield word[0]
            text = text[word.end() :]
    if text.strip():
        yield text


def _in_phrases(pieces: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The opening of each sentence, and then each further word. Each comes with its sentence so far."""
    sentence = held = ""
    for word in _words(pieces):
        if word == CUT_SHORT:
            yield from [(held, sentence)] if held else []
            yield CUT_SHORT, ""
            return
        sentence, held = sentence + word, held + word
        if (ends := word.endswith((".", "!", "?"))) or len(sentence.split()) >= _HELD_WORDS:
            yield held, sentence
            sentence, held = "" if ends else sentence, ""
    yield from [(held, sentence)] if held else []


def claims(sentence: str, question: str = "") -> list[ObjectKind]:
    """The kinds that it says are there."""
    denial = _DENIAL.search(sentence)
    affirmed = sentence[: denial.start()] if denial and len(sentence[: denial.start()].split()) > 4 else sentence
    if denial and affirmed is sentence:
        return []
    named = [kind for kind in KINDS if kind.is_in(affirmed)]
    presumed = [kind for kind in _THINGS if kind.is_in(question)]
    # Of "a person or a car", the answer says itself which it was.
    return named + (presumed if len(presumed) == 1 else [])


def checked(pieces: Iterable[str], question: str, is_there: Callable[[ObjectKind], bool]) -> Iterator[str]:
    """Word by word, up to the first that claims what is not there: the rest would build on it."""
    said = False
    for phrase, sentence in _in_phrases(pieces):
        claimed = claims(sentence, question) if sentence else []
        if missing := next((kind for kind in claimed if not is_there(kind)), None):
            if phrase != sentence:
                yield " ..."
            if not said or phrase != sentence or missing.is_in(question):
                yield " " * said + missing.absence
            return
        said = True
        yield phrase


def true_frames(backend: Backend, record: Record, steps: Sequence[int] | None = None) -> list[Record]:
    """The `key_frames` of a record, in the form that its model takes best."""
    clip = key_frames(record, steps)
    # An engine would prune Qwen's clip again, and its positions assume even steps. Single frames escape both.
    return one_by_one(clip) if backend.prompter.family.mrope else [clip]


def _read_ahead(pieces: Iterator[str]) -> Iterator[str]:
    """On a thread of its own. With one request allowed in flight, a check could not be made while the answer waits."""
    waiting: SimpleQueue[str | None] = SimpleQueue()
    unwanted = threading.Event()

    def read() -> None:
        for piece in takewhile(lambda _: not unwanted.is_set(), pieces):
            waiting.put(piece)

    with ThreadPoolExecutor(1, "answer") as thread:
        reading = thread.submit(read)
        reading.add_done_callback(lambda _: waiting.put(None))
        try:
            yield from iter(waiting.get, None)
        finally:
            unwanted.set()
        reading.result()


def is_shown(backend: Backend, frames: Sequence[Record], question: str) -> bool:
    """Whether any of them does."""
    return any(scoring.scores(backend, frame, [question])[0] >= RAISE_AT for frame in reversed(frames))


def grounded(
    backend: Backend, clips: Sequence[Record], question: str, max_tokens: int, context: str = ""
) -> Iterator[str]:
    """The answer about `clips`, as far as one of their key frames bears it out."""
    frames = single_frames(clips)
    is_there = cache(lambda kind: is_shown(backend, frames, kind.question))
    return checked(_read_ahead(backend.generate(clips, context + question, max_tokens)), question, is_there)
