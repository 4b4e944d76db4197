"""What `phrasebook.toml` holds: the subjects that can be looked for, and the kinds of question that are refused."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from stillskip.config.watch import PRESETS

SOMEBODY = frozenset({"someone", "somebody", "anyone", "anybody"})
PEOPLE = SOMEBODY | {"nobody", "person", "people"}


def words_of(text: str) -> list[str]:
    """In lower case, with each negation as one word."""
    text = re.sub(r"n['\u2019]t\b", " not", text.casefold())
    return re.findall(r"\w+", re.sub(r"\bno[ -]one\b", "nobody", text))


class PlainForm(NamedTuple):
    """A question about what one picture shows, and whether it is the answer no that counts."""

    looks_for: str
    negate: bool = False


class Wording(NamedTuple):
    """One way to ask for something."""

    text: str
    meaning: PlainForm
    has_negation: bool


class Subject(NamedTuple):
    """The words in which one thing is asked for."""

    words: frozenset[str]  # all that may come in a question about it
    names: frozenset[str]  # those of them that point to it
    absence: frozenset[str]  # such as "gone", which only questions about its absence have
    is_preset: bool


class Refusal(NamedTuple):
    """A kind of question that a picture cannot answer."""

    kind: str
    cause: str
    words: frozenset[str]
    like: list[str]


@dataclass(frozen=True)
class Phrasebook:
    """The file's contents. It says what each part is."""

    wordings: dict[tuple[str, ...], Wording]  # by their words
    subjects: dict[str, Subject]  # by what is looked for
    refusals: list[Refusal]
    neutral: frozenset[str]
    general: frozenset[str]  # with the neutral words, the places and the times
    times: frozenset[str]
    negations: frozenset[str]
    glossary: dict[str, str]  # English, by a word of another language
    vocabulary: list[str]  # every word in it

    def glossed(self, text: str) -> str:
        """With the glossary's words in English."""
        word = rf"\b(?:{'|'.join(each for each in self.glossary if ' ' in each)}|\w+)\b"
        return re.sub(word, lambda found: self.glossary.get(found[0].casefold(), found[0]), text, flags=re.IGNORECASE)


def _wordings(book: dict[str, Any], negations: frozenset[str]) -> dict[tuple[str, ...], Wording]:
    things = [{"looks_for": f"Is there {each} in this image?", "yes": [f"Is there {each}?"]} for each in book["things"]]
    wordings = {}
    for subject in book["subject"] + things:
        looks_for = subject.get("looks_for") or PRESETS[subject["preset"]]
        for negate, texts in ((False, [looks_for, *subject["yes"]]), (True, subject.get("no", []))):
            for text in texts:
                words = tuple(words_of(text))
                wordings[words] = Wording(text, PlainForm(looks_for, negate), not negations.isdisjoint(words))
    return wordings


def _subject(looks_for: str, wordings: Iterable[Wording], idle: frozenset[str], anybody: frozenset[str]) -> Subject:
    """`idle` words may come in any question, and `anybody` in any that is about what a person does."""
    own = [each for each in wordings if each.meaning.looks_for == looks_for]
    in_any = frozenset(word for each in own for word in words_of(each.text))
    for_presence = frozenset(word for each in own if not each.meaning.negate for word in words_of(each.text))
    words = for_presence | idle | (anybody if for_presence & PEOPLE else frozenset())
    names = (for_presence - idle - anybody) | (anybody if looks_for == PRESETS["person"] else frozenset())
    return Subject(words, names, in_any - words, looks_for in PRESETS.values())


@cache
def phrasebook() -> Phrasebook:
    book = tomllib.loads(resources.files(__package__).joinpath("phrasebook.toml").read_text("utf-8"))

    def listed(*groups: str) -> frozenset[str]:
        return frozenset(word for group in groups for word in book[group].split())

    wordings = _wordings(book, listed("negations"))
    idle, anybody = listed("neutral", "places", "negations"), PEOPLE | listed("roles")
    looked_for = {each.meaning.looks_for for each in wordings.values()}
    refusals = [Refusal(**each | {"words": frozenset(each["words"].split())}) for each in book["refusal"]]
    foreign = ((word, english) for english, words in book["glossary"].items() for word in words.split())
    return Phrasebook(
        wordings=wordings,
        subjects={each: _subject(each, wordings.values(), idle, anybody) for each in looked_for},
        refusals=refusals,
        neutral=listed("neutral"),
        general=listed("general", "neutral", "places", "times"),
        times=listed("times"),
        negations=listed("negations"),
        glossary={word.casefold().replace("_", " "): english for word, english in foreign},
        vocabulary=sorted(idle.union(anybody, listed("details"), *wordings, *(each.words for each in refusals))),
    )
