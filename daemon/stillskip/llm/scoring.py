"""Reads questions off one frame, with the model's bias towards yes taken out.

The bias comes from the wording and from the picture. The first is measured by putting the question without a picture,
and the second by a control question whose answer is surely no. Neither needs labels or an empty scene, so a score holds
whether the thing is in view from the start, or never. How much of each to take off depends on the model.
For the presets, the default model has recipes that were measured on labelled scenes.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from blake3 import blake3

from stillskip.config import RAISE_AT
from stillskip.config.watch import CLEAR_SHARE
from stillskip.errors import RequestRefused
from stillskip.llm.backends import Backend
from stillskip.llm.recipes import RECIPES, Check
from stillskip.records import Record

CONTROL = "Is there a submarine in this image?"
SHORT_ANSWER = "Look at the image. {}\nAnswer the question using a single word or phrase."
_SURE_NO = -3.0  # log-odds
_AN_ACTION = re.compile(r"\b(?:person|people|man|woman|child) (?:who is |that is )?(?:\w+(?:ing|ed)|fallen|down)\b")


def probability(odds: float) -> float:
    return 1 / (1 + math.exp(-max(-50.0, odds)))


def logit(score: float) -> float:
    return math.log(max(score, 1e-4) / max(1 - score, 1e-4))


def negated(score: float) -> float:
    """It reaches the default threshold just where the score would clear an alert, and clears where that would raise."""
    return probability(logit(RAISE_AT) + logit(RAISE_AT * CLEAR_SHARE) - logit(score))


def of_condition(score: float, negate: bool, blind: str | None) -> float:
    """`blind` is why the picture shows nothing, if it does not. That nobody can be seen in the dark says nothing."""
    if not negate:
        return score
    return 0.0 if blind in ("black", "covered") else negated(score)


@dataclass(frozen=True)
class Calibration:
    """The evidence is a question's log-odds, less these shares of the two biases. `edge` of it scores `RAISE_AT`."""

    prior_share: float
    control_share: float
    edge: float
    gain: float  # log-odds of the score, per unit of evidence
    action_bias: float = 0  # that anyone in view gives to a question about what a person does
    template: str = SHORT_ANSWER
    least_control: float = -math.inf
    recipes: Mapping[str, Sequence[Check]] = field(default_factory=dict)  # their edges take the place of all biases

    @cached_property
    def name(self) -> str:
        recipes = f", recipes {blake3(repr(self.recipes).encode()).hexdigest(2)}" if self.recipes else ""
        return f"edge {self.edge:.2f}, gain {self.gain:.2f}{recipes}"

    def of_margin(self, margin: float) -> float:
        """The score of evidence that is so far above its edge."""
        return probability(self.gain * margin + logit(RAISE_AT))

    def score(self, odds: float, prior_odds: float, control_odds: float, about_an_action: bool = False) -> float:
        bias = self.prior_share * prior_odds + self.control_share * max(control_odds, self.least_control)
        return self.of_margin(odds - bias - self.action_bias * about_an_action - self.edge)


# By family and hidden size: SmolVLM2 500M and 256M. docs/performance.md says how they were fitted.
_CALIBRATIONS = {
    ("smolvlm", 960): Calibration(1, 0, 1.4, 1.5, 1.2, recipes=RECIPES),
    ("smolvlm", 576): Calibration(0, 1.3, 1.5, 2.5),
}
# Any other model is taken at its word, less whatever it gives the control above a sure no.
_AT_ITS_WORD = Calibration(0, 1, logit(RAISE_AT) - _SURE_NO, 1, 0, "{}", _SURE_NO)


def log_odds(first_tokens: Mapping[str, float], answers: Sequence[str] = ("yes", "no")) -> float | None:
    """Of the first answer against the second, in any spelling. None if neither is among the likeliest tokens."""
    found = [[p for token, p in first_tokens.items() if token.strip().lower() == word] for word in answers]
    if not any(found):
        return None
    first, second = (np.logaddexp.reduce(each or [min(first_tokens.values())]) for each in found)
    return float(first - second)


def control_for(question: str) -> str:
    """Instructions after the question mark move the bias, so the control carries them too."""
    instructions = question.partition("?")[2].rstrip() if question.count("?") == 1 else ""
    return CONTROL + instructions


def is_about_an_action(question: str) -> bool:
    return _AN_ACTION.search(question) is not None


def is_small(record: Record) -> bool:
    """Whether its model is one of those that need a question in its plain form, and that make things up."""
    return (record.meta.get("family"), record.meta.get("hidden")) in _CALIBRATIONS


def _calibration(backend: Backend) -> Calibration:
    family = backend.prompter.family
    return _CALIBRATIONS.get((family.name, family.hidden), _AT_ITS_WORD)


def runs_small_model(backend: Backend) -> bool:
    return _calibration(backend) is not _AT_ITS_WORD


def scorer_name(backend: Backend) -> str:
    return f"{backend.name}, {_calibration(backend).name}"


_prior_odds: WeakKeyDictionary[Backend, dict[str, float]] = WeakKeyDictionary()


def _prior(backend: Backend, question: str) -> float:
    """A question that the model answers with a sure yes or no in any case tells nothing more of its bias."""
    calibration, known = _calibration(backend), _prior_odds.setdefault(backend, {})
    if not calibration.prior_share or question in calibration.recipes:
        return 0
    if question not in known:  # each alone, so that its rounding does not depend on the others
        (tokens,) = backend.first_tokens([], [calibration.template.format(question)])
        known[question] = min(0.0, max(_SURE_NO, log_odds(tokens) or 0.0))
    return known[question]


def warm_up(backend: Backend, questions: Sequence[str]) -> None:
    """Measures the biases that need no picture."""
    for question in questions:
        _prior(backend, question)


def _needed_for(calibration: Calibration, question: str) -> list[str]:
    if checks := calibration.recipes.get(question):
        return [each for check in checks for each in check.asked]
    return [question, control_for(question)] if calibration.control_share else [question]


def _score(backend: Backend, question: str, answers: Mapping[str, Mapping[str, float]]) -> float | None:
    """None if the model answers neither yes nor no."""
    calibration = _calibration(backend)
    checks = calibration.recipes.get(question)
    if (odds := log_odds(answers[checks[0].questions[0] if checks else question])) is None:
        return None
    if checks:
        margins = [check.margin(lambda text, words: log_odds(answers[text], words) or 0.0) for check in checks]
        return calibration.of_margin(min(margins))
    control_odds = log_odds(answers.get(control_for(question), {}))
    control_odds = _SURE_NO if control_odds is None else control_odds
    return calibration.score(odds, _prior(backend, question), control_odds, is_about_an_action(question))


def scores(backend: Backend, frame: Record, questions: Sequence[str]) -> list[float]:
    """Of yes/no questions in their plain form, in one pass."""
    calibration = _calibration(backend)
    asked = list(dict.fromkeys(each for question in questions for each in _needed_for(calibration, question)))
    prompts = [calibration.template.format(each) for each in asked]
    answers = dict(zip(asked, backend.first_tokens([frame], prompts), strict=True))
    found = [_score(backend, question, answers) for question in questions]
    if all(score is None for score in found):
        raise RequestRefused("the model answers neither yes nor no; a watch needs a yes/no question, or choices")
    return [round(score or 0.0, 4) for score in found]
