"""Reads questions off one frame, with the model's bias towards yes taken out.

The bias comes from the wording and from the picture. The first is measured by putting the question without a picture,
and the second by a control question whose answer is surely no. Neither needs labels or an empty scene, so a score holds
whether the thing is in view from the start, or never. How much of each to take off depends on the model.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from stillskip.config import RAISE_AT
from stillskip.errors import RequestRefused
from stillskip.llm.backends import Backend
from stillskip.llm.question_rewrite import any_of, chosen, is_about_an_action, reworded, with_choices
from stillskip.records import Reading, Record

CONTROL = "Is there a submarine in this image?"
THERE_FROM = 0.5  # a score from which a thing that the model itself names or counts is believed
_SURE_NO = -3.0  # log-odds
_CHOICE_TOKENS = 8


@dataclass(frozen=True)
class Question:
    """A yes/no question, or one with choices."""

    text: str
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Calibration:
    """The evidence is a question's log-odds, less these shares of the two biases. `edge` of it scores `RAISE_AT`."""

    prior_share: float
    control_share: float
    edge: float
    gain: float  # log-odds of the score, per unit of evidence
    action_bias: float = 0  # that anyone in view gives to a question about what a person does
    template: str = "Look at the image. {}\nAnswer the question using a single word or phrase."
    least_control: float = -math.inf

    def score(self, odds: float, prior_odds: float, control_odds: float, about_an_action: bool = False) -> float:
        bias = self.prior_share * prior_odds + self.control_share * max(control_odds, self.least_control)
        bias += self.action_bias * about_an_action
        return probability(self.gain * (odds - bias - self.edge) + math.log(RAISE_AT / (1 - RAISE_AT)))


# By family and hidden size: SmolVLM2 500M and 256M. docs/performance.md says how they were fitted.
_CALIBRATIONS = {("smolvlm", 960): Calibration(1, 0, 1.9, 1.5, 0.9), ("smolvlm", 576): Calibration(0, 1.3, 1.5, 2.5)}
# Any other model is taken at its word, less whatever it gives the control above a sure no.
_AT_ITS_WORD = Calibration(0, 1, math.log(RAISE_AT / (1 - RAISE_AT)) - _SURE_NO, 1, 0, "{}", _SURE_NO)


def log_odds(first_tokens: Mapping[str, float]) -> float | None:
    """Of yes against no, in any spelling. None if neither is among the likeliest tokens."""
    found = {word: [p for token, p in first_tokens.items() if token.strip().lower() == word] for word in ("yes", "no")}
    if not any(found.values()):
        return None
    yes, no = (np.logaddexp.reduce(found[word] or [min(first_tokens.values())]) for word in ("yes", "no"))
    return float(yes - no)


def probability(odds: float) -> float:
    return 1 / (1 + math.exp(-max(-50.0, odds)))


def control_for(question: str) -> str:
    """Instructions after the question mark move the bias, so the control carries them too."""
    instructions = question.partition("?")[2].rstrip() if question.count("?") == 1 else ""
    return CONTROL + instructions


def _calibration(backend: Backend) -> Calibration:
    family = backend.prompter.family
    return _CALIBRATIONS.get((family.name, family.hidden), _AT_ITS_WORD)


def scorer_name(backend: Backend) -> str:
    calibration = _calibration(backend)
    return f"{backend.name}, edge {calibration.edge:.2f}, gain {calibration.gain:.2f}"


_prior_odds: WeakKeyDictionary[Backend, dict[str, float]] = WeakKeyDictionary()


def _prior(backend: Backend, prompts: Sequence[str]) -> dict[str, float]:
    """A question that the model answers with a sure yes or no in any case tells nothing more of its bias."""
    known = _prior_odds.setdefault(backend, {})
    for prompt in prompts:  # each alone, so that its rounding does not depend on the others
        if prompt not in known:
            known[prompt] = min(0.0, max(_SURE_NO, log_odds(backend.first_tokens([], [prompt])[0]) or 0.0))
    return known


def warm_up(backend: Backend, questions: Sequence[Question]) -> None:
    """Measures the biases that need no picture."""
    calibration = _calibration(backend)
    if calibration.prior_share:
        _prior(backend, [calibration.template.format(reworded(each.text)) for each in questions if not each.choices])


def _scores(backend: Backend, frame: Record, questions: Sequence[str]) -> list[float]:
    calibration = _calibration(backend)
    plain = list(questions) if calibration is _AT_ITS_WORD else list(map(reworded, questions))
    prompts = [calibration.template.format(question) for question in plain]
    controls = [calibration.template.format(control_for(question)) for question in plain]
    asked = list(dict.fromkeys([*prompts, *(controls if calibration.control_share else ())]))
    odds = dict(zip(asked, map(log_odds, backend.first_tokens([frame], asked)), strict=True))
    if all(odds[prompt] is None for prompt in prompts):
        raise RequestRefused("the model answers neither yes nor no; a watch needs a yes/no question, or choices")
    prior = _prior(backend, prompts) if calibration.prior_share else {}
    scores = []
    for question, prompt, control in zip(plain, prompts, controls, strict=True):
        own, control_odds = odds[prompt], odds.get(control)
        control_odds = _SURE_NO if control_odds is None else control_odds
        score = (
            0.0
            if own is None
            else calibration.score(own, prior.get(prompt, 0), control_odds, is_about_an_action(question))
        )
        scores.append(round(score, 4))
    return scores


def _choice(backend: Backend, frame: Record, question: Question) -> str | None:
    """Asked how many there are, a small model counts some on an empty road. So it is first asked if there are any."""
    any_there = any_of(question.text) if "0" in question.choices else None
    if any_there and _scores(backend, frame, [any_there])[0] < THERE_FROM:
        return "0"
    answer = backend.generate([frame], with_choices(question.text, question.choices), _CHOICE_TOKENS)
    return chosen("".join(answer), question.choices)


def read(backend: Backend, frame: Record, questions: Sequence[Question]) -> dict[Question, Reading | None]:
    """None for an answer that is none of a question's choices."""
    yes_or_no = [question for question in questions if not question.choices]
    scores = _scores(backend, frame, [question.text for question in yes_or_no]) if yes_or_no else []
    readings: dict[Question, Reading | None] = dict(zip(yes_or_no, scores, strict=True))
    for question in (question for question in questions if question.choices):
        readings[question] = _choice(backend, frame, question)
    return readings
