"""The little grammar that understanding needs, for English alone. Pure logic."""

import re
from collections.abc import Sequence
from functools import cache

from num2words import num2words

from stillskip.llm.understanding.phrasebook import SOMEBODY, phrasebook

VERBS = frozenset({"is", "are", "has", "have"})
_ARTICLES = frozenset({"a", "an", "any", "some"})
_OPPOSITES = {"nobody": "someone", "nothing": "something", "no": "a", "none": "any", "without": "with"}
_UNITS_S = {"s": 1, "m": 60, "h": 3600}
_AMOUNTS = {num2words(number): number for number in range(100)} | {"a": 1, "an": 1, "half a": 0.5, "half an": 0.5}
_DURATION = re.compile(
    rf",? for (?:over |at least |(?:more|longer) than )?(\d{{1,5}}(?:\.\d+)?|{'|'.join(_AMOUNTS)}) ?"
    r"(s|secs?|seconds?|m|mins?|minutes?|h|hours?)(?: or (?:more|longer))?(?=\W*$)",
    re.IGNORECASE | re.ASCII,
)


@cache
def _dictionary() -> frozenset[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker("en"))


def is_english(words: Sequence[str]) -> bool:
    """A name or a slip of the pen does not make it another language, if it has English grammar around it."""
    unknown = sum(not word.isdecimal() and word not in _dictionary() for word in words)
    grammatical = sum(word in phrasebook().neutral for word in words)
    return unknown == 0 or unknown <= len(words) / 4 <= grammatical


def without_duration(question: str) -> tuple[str, float | None]:
    """A closing "for ten minutes" is taken off, and given in seconds."""
    if not (found := _DURATION.search(question)):
        return question, None
    amount = _AMOUNTS[found[1].lower()] if found[1][0].isalpha() else float(found[1])
    return question[: found.start()] + question[found.end() :], amount * _UNITS_S[found[2][0].lower()]


def has_subject_and_verb(words: Sequence[str]) -> bool:
    """As "the gate is open" and "is the gate open" have, and "is wearing a hat" has not."""
    return not VERBS.isdisjoint(words[1:]) or (words[0] in VERBS and words[1] in {"the", "there", *SOMEBODY})


def affirmed(words: Sequence[str], negations: Sequence[str | None]) -> str:
    """With the opposite of each negation in its place."""
    replaced = (_OPPOSITES.get(negation) if negation else word for word, negation in zip(words, negations, strict=True))
    return " ".join(filter(None, replaced))


def as_plain_question(text: str) -> str:
    """A question in words of its own, in the form that small models answer best: "Is there a ... in this image?"."""
    neutral, words = phrasebook().neutral, text.split()
    words = " ".join("a person" if word in SOMEBODY else word for word in words).split()
    start = next((number for number, word in enumerate(words) if word in _ARTICLES or word not in neutral), 0)
    if words[start] in _ARTICLES and "the" not in words[:start]:
        thing = [word for word in words[start:] if word not in VERBS]
        while len(thing) > 2 and thing[-1] in neutral:
            thing.pop()
        return f"{'Are' if thing[0] in ('any', 'some') else 'Is'} there {' '.join(thing)} in this image?"
    if words[0] == "the" and (verb := next((word for word in words if word in VERBS), None)):
        words.remove(verb)
        words.insert(0, verb)
    return f"{' '.join(words).capitalize()}?"
