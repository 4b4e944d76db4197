"""Turns a question as people ask it into what can be seen in one picture."""

import threading
import time
from dataclasses import dataclass
from functools import lru_cache

from stillskip.config.watch import PRESETS
from stillskip.errors import ConfigError, ModelError, QuestionRefused
from stillskip.llm.understanding import english
from stillskip.llm.understanding.encoder import SentenceEncoder
from stillskip.llm.understanding.matcher import Clause, Matcher
from stillskip.llm.understanding.phrasebook import SOMEBODY, PlainForm, phrasebook, words_of
from stillskip.models.checkpoint import Checkpoint

_JOINING = frozenset({"and", "but", "while", "aber", "mais", "y", "pero", "e", "ma", "maar", "\u0438"})
_MAX_WORDS = 30  # a longer text is a prompt that somebody has worked on
_REMEMBERED = 4096
_RETRY_S = 120  # without a network, each try takes a while to fail


@dataclass(frozen=True)
class Meaning:
    """What a question asks for: conditions that must all hold, and for how long, if it says so."""

    conditions: tuple[PlainForm, ...]
    least_s: float | None = None


class Interpreter:
    """The reader of questions, for any thread. Its model is loaded for the first that is not in the phrasebook."""

    def __init__(self, model: str) -> None:
        self._model, self._lock = model, threading.Lock()
        self._loaded: Matcher | None = None
        self._failure, self._retry_at = "", 0.0
        self._conditions_of = lru_cache(_REMEMBERED)(self._conditions)

    @property
    def _matcher(self) -> Matcher:
        with self._lock:
            if self._loaded is None and time.monotonic() >= self._retry_at:
                try:
                    self._loaded = Matcher(SentenceEncoder(Checkpoint(self._model)))
                except (ConfigError, ModelError) as error:
                    self._failure, self._retry_at = str(error), time.monotonic() + _RETRY_S
            if self._loaded is None:
                raise ModelError(f"the model that understands questions cannot be loaded: {self._failure}")
            return self._loaded

    def meaning(self, question: str) -> Meaning:
        """Raises `QuestionRefused`, or `ModelError` if the model cannot be had."""
        text, least_s = english.without_duration(" ".join(question.split()))
        words = tuple(words_of(text))
        has_instructions = bool(words_of(text.partition("?")[2]))
        if not words or has_instructions or len(words) > _MAX_WORDS:
            return Meaning((PlainForm(question.strip()),))
        if known := phrasebook().wordings.get(words):
            return Meaning((known.meaning,), least_s)
        return Meaning(self._conditions_of(text), least_s)

    def _conditions(self, text: str) -> tuple[PlainForm, ...]:
        forms = (form for clause in self._clauses(self._matcher.clause(text)) for form in self._plain_forms(clause))
        return tuple(dict.fromkeys(forms))

    def _stands_alone(self, clause: Clause) -> bool:
        return len(clause.words) > 1 and (
            english.has_subject_and_verb(clause.words) or self._matcher.match(clause) is not None
        )

    def _clauses(self, whole: Clause) -> list[Clause]:
        """There are two in "the door is open and nobody is there", and one in "a black and white dog"."""
        for at in (at for at, word in enumerate(whole.words) if word in _JOINING):
            first, rest = whole.part(0, at), whole.part(at + 1, None)
            if self._stands_alone(rest) and (len(first.words) > 1 if whole.is_english else self._stands_alone(first)):
                return [first, *self._clauses(rest)]
        return [whole]

    def _plain_forms(self, clause: Clause) -> list[PlainForm]:
        matcher, negations = self._matcher, clause.negations
        match = matcher.match(clause)
        if refusal := matcher.refusal(clause, match):
            raise QuestionRefused(f"that question cannot be judged: {refusal.cause}", refusal.kind)
        if match:
            form, _, is_flipped = match
        elif phrasebook().negations.issuperset(clause.words):
            raise QuestionRefused("that question names nothing to look for")
        elif clause.is_english:
            is_flipped = sum(map(bool, negations)) % 2 == 1
            form = PlainForm(english.as_plain_question(english.affirmed(clause.words, negations)), is_flipped)
        else:
            raise QuestionRefused(
                "that question is not in English, and is like none that is known; "
                "ask it in English, or give its English form as looks_for"
            )
        # Somebody who is not wearing a vest has to be there. Nobody wearing one is true of an empty yard too.
        before_negation = clause.words[: next((at for at, each in enumerate(negations) if each), 0)]
        if is_flipped and form.negate and not (SOMEBODY | {"person"}).isdisjoint(before_negation):
            person = PlainForm(PRESETS["person"])
            return [form] if form.looks_for == person.looks_for else [form, person]
        return [form]
