"""Puts a question to the model in the form that it was trained to answer.

A small model says no to "Is anybody there?" whatever the picture, but knows "Is there a person in this image?". So a
few everyday English forms are reworded. Anything else is left as it is.
"""

import re
from collections.abc import Sequence

from num2words import num2words

_NUMBERS = {num2words(number): number for number in range(21)}
_NUMBERS |= {"no": 0, "none": 0, "nobody": 0, "many": 1000, "several": 1000}
_PERSON = r"any ?body|any ?one|some ?body|some ?one|(?:any |some )?(?:people|persons|humans)|an? (?:human|individual)"
_THING = r"(?:an?|any|some) (?:[\w-]+ ){0,2}?[\w-]+"
_PLACE = (
    r"there|here|around|about|present|visible|home|nearby|in (?:view|sight|shot|frame)|on (?:camera|screen)"
    r"|in (?:this|the) (?:image|picture|photo|frame|scene|shot|view|video)"
)
_REWORDINGS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"^(?:can|could|do) you (?:see|spot|detect) ", "Is there "),
        (r"^is there (any|some) ((?:[\w-]+ )??[\w-]+[^su\W]s)\b", r"Are there \1 \2"),
        (rf"^(?:(?:is|are) there |is |are )?(?:{_PERSON})(?: (?:{_PLACE})){{0,2}}\?$", "Is there a person?"),
        (
            rf"^(?:has|have|did) (?:{_PERSON}) (?:come|arrived?|appear(?:ed)?|enter(?:ed)?|(?:shown?|turn(?:ed)?) up)"
            r"(?: in(?:to)?)?(?: (?:the|my|our) \w+)?\?$",
            "Is there a person?",
        ),
        (r"\b(?:any|some)(?:body|one)\b", "a person"),
        (rf"^is ({_THING}) (?:{_PLACE})\?$", r"Is there \1?"),
        (r"^is a person ((?:in|on|at|near|by|outside|inside) .*)", r"Is there a person \1"),
        (rf"^((?:is|are) there {_THING})(?: (?:{_PLACE}))?\?$", r"\1 in this image?"),
    ]
]


def reworded(question: str) -> str:
    question = " ".join(question.split())
    if question[-1:].isalnum():
        question += "?"
    for pattern, replacement in _REWORDINGS:
        question = pattern.sub(replacement, question)
    return question


def is_about_an_action(question: str) -> bool:
    return (
        re.search(r"\b(?:person|people|man|woman|child) (?:who is |that is )?(?:\w+(?:ing|ed)|fallen|down)\b", question)
        is not None
    )


def any_of(question: str) -> str | None:
    """Of "How many cars are there?", "Are there any cars?"."""
    counted = re.match(
        r"\s*how many ((?:[\w-]+ ){0,2}?[\w-]+)(?: (?:are|is|can|do|have|in|on|at)\b|\W*$)", question, re.I
    )
    return f"Are there any {counted[1]}?" if counted else None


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
