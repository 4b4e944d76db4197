"""Questions whose answer is one of some choices: how they are put, and how the answer is read."""

import re
from collections.abc import Sequence

from num2words import num2words

_NUMBERS = {num2words(number): number for number in range(21)}
_NUMBERS |= {"no": 0, "none": 0, "nobody": 0, "many": 1000, "several": 1000}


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


def chosen(answer: str, choices: Sequence[str]) -> str | None:
    """The choice that the answer names first. With counts, the last other choice stands for every higher number."""
    answer, counts = answer.lower(), _counts(choices)
    if counts:
        answer = re.sub(r"[a-z]+", lambda word: str(_NUMBERS.get(word[0], word[0])), answer)
    places = [
        (match.start(), -len(choice), choice)
        for choice in choices
        if (match := re.search(rf"(?<!\w){re.escape(choice.lower())}(?!\w)", answer))
    ]
    if places:
        return min(places)[2]
    number, others = re.search(r"\d{1,9}", answer), [choice for choice in choices if not choice.isdecimal()]
    return others[-1] if counts and others and number and int(number[0]) > max(counts) else None
