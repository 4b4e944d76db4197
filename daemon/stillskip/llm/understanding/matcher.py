"""Finds the phrasebook's wording that a question means the same as.

Sentences that are close may still differ in a word that matters: "a red car" is close to "a car", and "has it come" to
"has it gone". So each word is matched by its meaning too, and a wording has to account for all of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stillskip.llm.understanding.encoder import SentenceEncoder
from stillskip.llm.understanding.english import affirmed, is_english
from stillskip.llm.understanding.phrasebook import PEOPLE, PlainForm, Refusal, Subject, Wording, phrasebook, words_of

# All are cosines.
_SYNONYM, _SYNONYM_MARGIN = 0.7, 0.08  # two words mean the same from the first, if no other is closer by the second
_TRANSLATED_WORD = 0.88  # alone, a word of another language often lies near one that it has nothing to do with
_BLANK = 0.76  # to no text at all. There lie the words that the model does not know, and the smallest ones.
_RELATED = 0.5  # a sentence whose every word is accounted for needs no more
_NAMED = 0.7  # one in another language, of which a word names the subject
_PARAPHRASE = 0.82  # any other
_TRANSLATION = 0.93  # then the single words of another language say nothing more
_AS_SAID = 0.05  # in favour of a wording that has the question's own negation

_QUESTION_WORDS = frozenset({"who", "what", "which", "why", "how", "where", "describe"})


@dataclass(frozen=True)
class Clause:
    """A question or a part of one, with the phrasebook's words that each of its own stands for."""

    text: str  # with the glossary's words in English
    written: str
    words: Sequence[str]
    senses: Sequence[frozenset[str]]  # empty for a word that is like none
    is_english: bool

    def part(self, start: int, stop: int | None) -> "Clause":
        words = self.words[start:stop]
        text = f"{' '.join(words)}?"
        return Clause(text, text, words, self.senses[start:stop], self.is_english)

    @property
    def negations(self) -> list[str | None]:
        """For each word, the English negation that it is."""
        known = phrasebook().negations
        return [
            word if word in known & senses else None if self.is_english else min(senses & known, default=None)
            for word, senses in zip(self.words, self.senses, strict=True)
        ]

    def mentions(self, words: frozenset[str]) -> bool:
        return any(senses & words for senses in self.senses)


class Match(NamedTuple):
    """What a clause asks for."""

    form: PlainForm
    cosine: float
    is_flipped: bool  # it matched without its negation, so the form is the opposite of the wording's


def _least_cosine(clause: Clause, subject: Subject, says_absent: bool, has_unknown_words: bool) -> float:
    """The less its words vouch for the subject, the closer the whole sentence has to be."""
    if not clause.is_english:  # whatever the model does not know of a sentence about somebody, "somebody" is left
        return _NAMED if clause.mentions(subject.names - PEOPLE) else _PARAPHRASE
    is_nobody = says_absent and subject.names >= PEOPLE  # as in "Is the shop deserted?"
    if (clause.mentions(subject.names) or is_nobody) and not has_unknown_words:
        return _RELATED if subject.is_preset else _NAMED  # without a recipe, its own words do as well
    return _PARAPHRASE if clause.mentions(subject.names) or says_absent else math.inf


def _fits(clause: Clause, wording: Wording, cosine: float) -> bool:
    if not clause.is_english and cosine >= _TRANSLATION:
        return True
    subject = phrasebook().subjects[wording.meaning.looks_for]
    says_absent = any(senses & subject.absence and not senses & subject.words for senses in clause.senses)
    is_opposite = says_absent != wording.meaning.negate and not wording.has_negation
    unaccounted = [senses for senses in clause.senses if senses.isdisjoint(subject.words | subject.absence)]
    names_something_else = any(unaccounted)
    if is_opposite or names_something_else:
        return False
    return cosine >= _least_cosine(clause, subject, says_absent, has_unknown_words=bool(unaccounted))


class Matcher:
    """The phrasebook as vectors."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        self._encoder, self._book = encoder, phrasebook()
        self._wordings, self._vocabulary = list(self._book.wordings.values()), self._book.vocabulary
        self._negated = np.array([each.has_negation for each in self._wordings])
        texts = [each.text for each in self._wordings]
        groups = [["", *self._vocabulary], texts, *(each.like for each in self._book.refusals)]
        vectors = encoder.encode_once([text for group in groups for text in group])
        ends = np.cumsum([len(group) for group in groups])[:-1]
        word_vectors, self._wording_vectors, *self._refusal_vectors = np.split(vectors, ends)
        self._blank, self._word_vectors = word_vectors[0], word_vectors[1:]

    def _senses(self, word: str, vector: np.ndarray, is_english: bool) -> frozenset[str]:
        is_known = word in self._vocabulary and (is_english or word in self._book.glossary.values())
        cosines = np.where(self._word_vectors @ self._blank < _BLANK, self._word_vectors @ vector, 0)
        least = max(_SYNONYM if is_english else _TRANSLATED_WORD, (1 if is_known else cosines.max()) - _SYNONYM_MARGIN)
        alike = np.flatnonzero(cosines >= least) if vector @ self._blank < _BLANK else ()
        return frozenset([*(self._vocabulary[number] for number in alike), *[word] * is_known])

    def clause(self, written: str) -> Clause:
        in_english = is_english(words_of(written))
        text = written if in_english else self._book.glossed(written)
        words = words_of(text)
        vectors = self._encoder.encode(words)
        senses = [self._senses(word, vector, in_english) for word, vector in zip(words, vectors, strict=True)]
        return Clause(text, written, words, senses, in_english)

    def match(self, clause: Clause) -> Match | None:
        texts = [clause.text, clause.written, f"{affirmed(clause.words, clause.negations)}?"]
        glossed, written, without = self._encoder.encode(texts) @ self._wording_vectors.T
        flipped = ~self._negated & any(clause.negations)
        cosines = np.where(flipped, without - _AS_SAID, np.maximum(glossed, written))
        if not any(clause.negations):  # but one may be hidden in a script that has no spaces
            cosines[self._negated & (clause.is_english | (cosines < _TRANSLATION))] = 0
        for number in np.argsort(-cosines):
            wording, cosine, is_flipped = self._wordings[number], float(cosines[number]), bool(flipped[number])
            if cosine >= _RELATED and _fits(clause, wording, cosine):
                return Match(wording.meaning._replace(negate=wording.meaning.negate != is_flipped), cosine, is_flipped)
        return None

    def refusal(self, clause: Clause, rival: Match | None) -> Refusal | None:
        """The one that it is closest to, if that is closer than what it could otherwise be taken for."""
        for each in self._book.refusals:
            if clause.words[0] in each.words & _QUESTION_WORDS:
                return each
        (vector,) = self._encoder.encode([clause.text])
        candidates = [
            (float((vectors @ vector).max()), each)
            for each, vectors in zip(self._book.refusals, self._refusal_vectors, strict=True)
            if clause.mentions(each.words)
        ]
        cosine, nearest = max(candidates, key=lambda pair: pair[0], default=(0, None))
        return nearest if cosine > (rival.cosine if rival else _RELATED) else None
