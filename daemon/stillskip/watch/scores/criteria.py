"""All that must hold for a watch to be raised: its own question, and the conditions of its `all`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from stillskip.config import Condition, Watch
from stillskip.config.answer_schema import AnswerSchema
from stillskip.config.checks import named_in_all
from stillskip.config.watch import PRESETS
from stillskip.errors import ConfigError, ModelError, QuestionRefused
from stillskip.incidents.marks import Topic
from stillskip.llm.readings import Question
from stillskip.llm.structured import Form
from stillskip.llm.understanding import Interpreter, understood
from stillskip.records.scores import scores_stream

_IS_THERE = ("Is there a", "Are there any")


@lru_cache(1024)
def stream_of(watch: Watch) -> str:
    return scores_stream(**watch.scored_as)


@dataclass(frozen=True)
class Criterion:
    """One question that the model is asked for a watch."""

    question: Question
    negate: bool
    zone: str | None
    threshold: float | None
    member: "Criteria | None" = None  # the other watch that it comes from, whose marks and lesson count here too

    def __str__(self) -> str:
        return "not: " * self.negate + self.question.text


@dataclass(frozen=True)
class Criteria:
    """A watch, understood."""

    watch: Watch  # as it is given
    least_s: float
    parts: tuple[Criterion, ...]  # none if it cannot be judged at all
    problem: str | None = None  # why it could not be understood. It is then asked as it is written.

    @cached_property
    def topic(self) -> Topic:
        return Topic(self.watch.question, self.watch.zone, " and ".join(map(str, self.parts)))

    @cached_property
    def in_force(self) -> Watch:
        """With any duration that its question names."""
        return self.watch.model_copy(update={"least_s": self.least_s})

    @cached_property
    def is_in_one_zone(self) -> bool:
        return all(part.zone == self.watch.zone for part in self.parts)

    @cached_property
    def is_about_presence(self) -> bool:
        """Whether its events are surely something that appears, and not something gone, as for an empty shelf."""
        return all(
            not part.negate and (part.question.text in PRESETS.values() or part.question.text.startswith(_IS_THERE))
            for part in self.parts
        )

    @cached_property
    def own_questions(self) -> list[Question]:
        """Those about its own picture."""
        return [part.question for part in self.parts if part.zone == self.watch.zone]


def _criterion(condition: Condition, zone: str | None) -> Criterion:
    return Criterion(Question(condition.plain_question), condition.negate, condition.zone or zone, condition.threshold)


def _of_schema(interpreter: Interpreter | None, watch: Watch, schema: AnswerSchema) -> Criteria:
    try:
        form, problem = Form.of(interpreter, watch.question, schema), None
    except QuestionRefused as error:
        form, problem = Form.of(None, watch.question, schema), str(error)
    own = Criterion(Question(watch.question, form=form), False, watch.zone, None)
    return Criteria(watch, watch.least_s, (own,), problem)


def _without_members(interpreter: Interpreter | None, watch: Watch) -> Criteria:
    """Without the other watches that it names."""
    if watch.answer_schema:
        return _of_schema(interpreter, watch, watch.answer_schema)
    problem = None
    try:
        plain = understood(interpreter, watch) if interpreter else watch
    except (QuestionRefused, ModelError) as error:
        plain, problem = watch, str(error)
    is_only_reworded = plain.model_copy(update={"looks_for": None}) == watch
    question = Question(plain.plain_question, watch.choices, watch.question if is_only_reworded else None)
    own = [Criterion(question, plain.negate, watch.zone, watch.threshold)] if watch.has_own_question else []
    written_out = [_criterion(each, watch.zone) for each in plain.also if not isinstance(each, str)]
    return Criteria(watch, plain.least_s, (*own, *written_out), problem)


def criteria_of(interpreter: Interpreter | None, watch: Watch, others: Sequence[Watch] = ()) -> Criteria:
    """`others` are its camera's watches. Without an interpreter, every question is taken as it is written."""
    own = _without_members(interpreter, watch)
    try:
        members = [_without_members(interpreter, each) for each in named_in_all(watch, others)]
    except ConfigError as error:
        return Criteria(watch, own.least_s, (), str(error))
    parts = list(own.parts)
    for member in members:
        parts += [replace(each, member=member) for each in member.parts]
    problem = next(filter(None, (each.problem for each in (own, *members))), None)
    return Criteria(watch, own.least_s, tuple(parts), problem)
