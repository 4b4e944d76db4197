"""What `phrasebook.toml` holds: the subjects that can be looked for, and the kinds of question that are refused."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import NamedTuple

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
    general: frozenset[str]
    negations: frozenset[str]
    glossary: dict[str, str]  # English, by a word of another language
    vocabulary: list[str]  # every word in it

    def glossed(self, text: str) -> str:
        """With the glossary's words in English."""
        word = rf"\b(?:{'|'.join(each for each in self.glossary if ' ' in each)}|\w+)\b"
        return re.sub(word, lambda found: self.glossary.get(found[0].casefold(), found[0]), text, flags=re.IGNORECASE)


def _subject(
    wordings: Mapping[tuple[str, ...], Wording], looks_for: str, idle: frozenset[str], roles: frozenset[str]
) -> Subject:
    own = {words: each for words, each in wordings.items() if each.meaning.looks_for == looks_for}
    present = frozenset(word for words, each in own.items() if not each.meaning.negate for word in words)
    names = present - idle | PEOPLE | roles if looks_for == PRESETS["person"] else present - idle - PEOPLE - roles
    words = present | idle | (PEOPLE | roles if present & PEOPLE else frozenset())
    return Subject(words, names, frozenset(word for each in own for word in each) - words)


@cache
def phrasebook() -> Phrasebook:
    book = tomllib.loads(resources.files(__package__).joinpath("phrasebook.toml").read_text("utf-8"))
    neutral, places, negations, details, roles = (
        frozenset(book[group].split()) for group in ("neutral", "places", "negations", "details", "roles")
    )
    things = [{"looks_for": f"Is there {each} in this image?", "yes": [f"Is there {each}?"]} for each in book["things"]]
    wordings = {}
    for subject in book["subject"] + things:
        looks_for = subject.get("looks_for") or PRESETS[subject["preset"]]
        for negate, texts in ((False, [looks_for, *subject["yes"]]), (True, subject.get("no", []))):
            for text in texts:
                words = tuple(words_of(text))
                wordings[words] = Wording(text, PlainForm(looks_for, negate), not negations.isdisjoint(words))
    idle = neutral | places | negations
    subjects = {each.meaning.looks_for for each in wordings.values()}
    refusals = [
        Refusal(each["kind"], each["cause"], frozenset(each["words"].split()), each["like"]) for each in book["refusal"]
    ]
    vocabulary = sorted(idle.union(details, roles, PEOPLE, *wordings, *(each.words for each in refusals)))
    by_subject = {looks_for: _subject(wordings, looks_for, idle, roles) for looks_for in subjects}
    general = neutral | places | frozenset(book["general"].split())
    glossary = {
        word.casefold().replace("_", " "): english
        for english, words in book["glossary"].items()
        for word in words.split()
    }
    return Phrasebook(wordings, by_subject, refusals, neutral, general, negations, glossary, vocabulary)
