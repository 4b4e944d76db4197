"""Questions whose answer is one of some choices: how they are put, and how the answer is read."""

import re
from collections.abc import Sequence

from num2words import num2words

from stillskip.config import RAISE_AT
from stillskip.llm import scoring
from stillskip.llm.backends import Backend
from stillskip.records import Record

_CHOICE_TOKENS, _MANY = 8, 1000
_NUMBERS = {num2words(number): number for number in range(21)}
_NUMBERS |= {"no": 0, "none": 0, "nobody": 0, "many": _MANY, "several": _MANY}


def any_of(question: str) -> str | None:
    """Of "How many cars are there?", "Are there any cars in this image?"."""
    counted = re.match(
        r"\s*how many ((?:[\w-]+ ){0,2}?[\w-]+)(?: (?:are|is|can|do|have|in|on|at)\b|\W*$)", question, re.I
    )
    return f"Are there any {counted[1]} in this image?" if counted else None


def _counts(choices: Sequence[str]) -> list[int]:
    return [int(choice) for choice in choices if choice.isdecimal()]


def with_choices(question: str, choices: Sequence[str]) -> str:
    """A small model counts better when it is not offered numbers."""
    options = "" if _counts(choices) else f"\nOptions: {', '.join(choices)}."
    return f"{question.strip()}{options}\nAnswer the question using a single word or phrase."


def _in_digits(answer: str) -> str:
    return re.sub(r"[a-z]+", lambda word: str(_NUMBERS.get(word[0], word[0])), answer.lower())


def number_in(answer: str) -> int | None:
    """The first, in digits or in words. "Many" is none."""
    found = re.search(r"\d{1,9}", _in_digits(answer))
    return int(found[0]) if found and int(found[0]) != _MANY else None


def chosen(answer: str, choices: Sequence[str]) -> str | None:
    """The choice that the answer names first. With counts, the last other choice stands for every higher number."""
    answer, counts = answer.lower(), _counts(choices)
    if counts:
        answer = _in_digits(answer)
    places = [
        (match.start(), -len(choice), choice)
        for choice in choices
        if (match := re.search(rf"(?<!\w){re.escape(choice.lower())}(?!\w)", answer))
    ]
    if places:
        return min(places)[2]
    number, others = re.search(r"\d{1,9}", answer), [choice for choice in choices if not choice.isdecimal()]
    return others[-1] if counts and others and number and int(number[0]) > max(counts) else None


def short_answer(backend: Backend, frame: Record, question: str, choices: Sequence[str]) -> str:
    return "".join(backend.generate([frame], with_choices(question, choices), _CHOICE_TOKENS))


def choice(backend: Backend, frame: Record, question: str, choices: Sequence[str]) -> str | None:
    """Asked how many there are, a small model counts some on an empty road. So it is first asked if there are any."""
    any_there = any_of(question) if "0" in choices else None
    if any_there and scoring.scores(backend, frame, [any_there])[0] < RAISE_AT:
        return "0"
    return chosen(short_answer(backend, frame, question, choices), choices)
