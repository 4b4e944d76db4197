"""What watches ask of a frame, and the readings that come of it: a score, a choice, or JSON."""

from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.llm import scoring
from stillskip.llm.backends import Backend
from stillskip.llm.choices import choice
from stillskip.llm.structured import Form, fill_in
from stillskip.records import Reading, Record


@dataclass(frozen=True)
class Question:
    """A yes/no question, one with choices, or a form to fill in."""

    text: str
    choices: tuple[str, ...] = ()
    written: str | None = None  # the user's own words for it, which a model that is not small is asked instead
    form: Form | None = None

    @property
    def is_yes_or_no(self) -> bool:
        return not (self.choices or self.form)

    @property
    def yes_no_texts(self) -> list[str]:
        return self.form.yes_no_questions if self.form else [] if self.choices else [self.text]


def read(backend: Backend, frame: Record, questions: Sequence[Question]) -> dict[Question, Reading | None]:
    """None for an answer that is none of a question's choices."""
    yes_or_no = [question for question in questions if question.is_yes_or_no]
    texts = [each.text if scoring.is_small(frame) else each.written or each.text for each in yes_or_no]
    readings: dict[Question, Reading | None] = {}
    readings |= zip(yes_or_no, scoring.scores(backend, frame, texts) if texts else [], strict=True)
    for question in questions:
        if question.form:
            readings[question] = fill_in(backend, [frame], question.form)
        elif question.choices:
            readings[question] = choice(backend, frame, question.text, question.choices)
    return readings
