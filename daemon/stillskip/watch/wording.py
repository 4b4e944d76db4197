"""Puts a question to the model in the form that it was trained to answer.

A small model reads "Is anybody there?" as a question about nothing that it knows, and says no to every picture. It knows
"Is there a person in this image?". So a few everyday English forms are reworded. Anything else is left as it is.
"""

import re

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
        (r"^is there (any|some) ([\w-]+[^s\W]s)\b", r"Are there \1 \2"),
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
