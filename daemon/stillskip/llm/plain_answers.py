"""How a small model answers `ask`: by scores where it can, in a word where it must, and otherwise not at all."""

import math
from collections.abc import Iterator, Sequence

from stillskip.config import RAISE_AT
from stillskip.config.watch import PRESETS
from stillskip.errors import ModelError, QuestionRefused
from stillskip.llm import scoring
from stillskip.llm.backends import Backend
from stillskip.llm.facts import NOTHING, facts_about
from stillskip.llm.grounding import KINDS, grounded, is_shown
from stillskip.llm.understanding import Interpreter
from stillskip.llm.understanding.english import is_english
from stillskip.llm.understanding.interpreter import Meaning
from stillskip.llm.understanding.phrasebook import phrasebook, words_of
from stillskip.records import Record
from stillskip.records.frames import single_frames

NO, UNSURE = "No.", "The model cannot tell."
EMPTY_ANSWERS = (NO, UNSURE, NOTHING, *(kind.absence for kind in KINDS))
"""Those that a summary leaves out, if any part of the range has another."""
_SHORT_TOKENS = 12
_SURE_WORD = math.log(0.5)  # the first token of a short answer must be likelier than all others together


def _yes_or_no(backend: Backend, frames: Sequence[Record], meaning: Meaning) -> str:
    """That something is there holds if any frame shows it. That it is not, only if none does."""
    holds = []
    for frame in frames:
        scores = scoring.scores(backend, frame, [each.looks_for for each in meaning.conditions])
        holds.append(
            all((score >= RAISE_AT) != each.negate for each, score in zip(meaning.conditions, scores, strict=True))
        )
    if not any(holds):
        return NO
    return "At times." if not all(holds) and any(each.negate for each in meaning.conditions) else "Yes."


def _in_a_word(backend: Backend, clips: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
    frames, prompt = single_frames(clips), scoring.SHORT_ANSWER.format(question)
    presumed = [kind for kind in KINDS if kind.is_in(question)]
    if missing := next((kind for kind in presumed if not is_shown(backend, frames, kind.question)), None):
        yield missing.absence
    elif max(backend.first_tokens(clips, [prompt])[0].values()) < _SURE_WORD:
        yield UNSURE
    else:
        yield from grounded(backend, clips, prompt, min(max_tokens, _SHORT_TOKENS))


def _is_general(question: str) -> bool:
    words = words_of(question)
    return phrasebook().general.issuperset(words) or words[0] == "describe"


def open_answer(backend: Backend, clips: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
    """To a question that is not one of yes or no."""
    if _is_general(question):
        yield facts_about(backend, single_frames(clips)) or NOTHING
    else:
        yield from _in_a_word(backend, clips, question, max_tokens)


def plain_answer(
    backend: Backend, interpreter: Interpreter, clips: Sequence[Record], question: str, max_tokens: int
) -> Iterator[str]:
    frames, words = single_frames(clips), words_of(question)
    if _is_general(question):
        yield from open_answer(backend, clips, question, max_tokens)
        return
    timeless = " ".join(each for each in question.split() if phrasebook().times.isdisjoint(words_of(each)))
    try:
        meaning = interpreter.meaning(timeless)
    except ModelError:
        yield from _in_a_word(backend, clips, question, max_tokens)
    except QuestionRefused as refusal:
        if refusal.kind == "identity":
            is_there = is_shown(backend, frames, PRESETS["person"])
            yield "A person can be seen. The model cannot tell who it is." if is_there else KINDS[0].absence
        elif refusal.kind == "open" and is_english(words):
            yield from _in_a_word(backend, clips, question, max_tokens)
        else:
            yield f"The model cannot answer that. {facts_about(backend, frames) or NOTHING}"
    else:
        yield UNSURE if meaning.least_s else _yes_or_no(backend, frames, meaning)
