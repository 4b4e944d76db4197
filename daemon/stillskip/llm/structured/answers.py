"""Fills a form in. A larger model writes the JSON under its grammar, and a small one is asked field by field."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from stillskip import limits
from stillskip.config import RAISE_AT
from stillskip.config.watch import CLEAR_SHARE
from stillskip.llm import scoring
from stillskip.llm.backends import CUT_SHORT, Backend
from stillskip.llm.choices import any_of, choice, number_in, short_answer
from stillskip.llm.grounding import KINDS, is_shown
from stillskip.llm.plain_answers import EMPTY_ANSWERS, open_answer
from stillskip.llm.structured.form import Conditions, Field, Form
from stillskip.records import Record, single_frame
from stillskip.records.frames import blindness, changed_cells, single_frames
from stillskip.records.scores import JsonAnswer

_FIELD_TOKENS = 24
_ABSENT = ("none", "unknown", "no", "nothing", "n/a", "absent", "empty")  # options that say that it is not there


def _changed_frames(clips: Sequence[Record]) -> Iterator[Record]:
    """Key frames alone could miss a brief event that a watch finds."""
    return (
        single_frame(clip, step)
        for clip in clips
        for step, changed in enumerate(changed_cells(clip))
        if changed or not step
    )


class _FieldByField:
    """One answer of a small model. Something is so if any frame shows it, by a watch's own scores."""

    def __init__(self, backend: Backend, clips: Sequence[Record], form: Form) -> None:
        self._backend, self._clips, self._form = backend, clips, form
        self._best = {check: 0.0 for field in form.fields for check in field.checks}
        self._clearest: dict[Conditions, Record] = {}
        for frame in _changed_frames(clips):
            unsettled = [check for check, score in self._best.items() if score < RAISE_AT]
            if not unsettled:
                break
            self._score(frame, unsettled)

    @cached_property
    def _key_frames(self) -> list[Record]:
        return single_frames(self._clips)

    def _score(self, frame: Record, checks: Sequence[Conditions]) -> None:
        questions = list(dict.fromkeys(each.looks_for for check in checks for each in check))
        scores = dict(zip(questions, scoring.scores(self._backend, frame, questions), strict=True))
        blind = blindness(frame)
        for check in checks:
            score = min(scoring.of_condition(scores[each.looks_for], each.negate, blind) for each in check)
            if score >= self._best[check]:
                self._best[check], self._clearest[check] = score, frame

    def _holds(self, check: Conditions) -> bool:
        return self._best[check] >= RAISE_AT

    def _count(self, field: Field) -> list[Any]:
        """The most in one frame."""
        if not all(map(self._holds, field.checks)):
            return [0]
        frames = [self._clearest[check] for check in field.checks]
        for frame in self._key_frames:
            is_new = all(frame.hash != each.hash for each in frames)
            if is_new and all(is_shown(self._backend, [frame], check[0].looks_for) for check in field.checks):
                frames.append(frame)
        counts = [number_in(short_answer(self._backend, frame, field.question, ["0"])) for frame in frames]
        most = max(filter(None, counts), default=len(field.checks))
        return [most, field.schema.expanded.get("maximum", most)]

    def _choice(self, field: Field) -> list[Any]:
        """Of the latest frame that shows what the question presumes."""
        is_a_count = any_of(field.question) is not None
        presumed = [kind.question for kind in KINDS if kind.is_in(field.question) and not is_a_count]
        shows_all = (
            frame
            for frame in reversed(self._key_frames)
            if all(is_shown(self._backend, [frame], each) for each in presumed)
        )
        if (frame := next(shows_all, None)) is None:
            return [*(each for each in field.options if str(each).lower() in _ABSENT), None]
        options = {str(each).replace("_", " "): each for each in field.options}
        return [options.get(choice(self._backend, frame, field.question, list(options)) or "")]

    def _text(self, field: Field) -> list[Any]:
        said = "".join(open_answer(self._backend, self._clips, field.question, _FIELD_TOKENS))
        said = said.removesuffix(CUT_SHORT).strip()
        said = said.rstrip(".") if len(said.split()) < 3 else said
        return [*[None] * (said in EMPTY_ANSWERS), said, said[: field.schema.expanded.get("maxLength")]]

    def _candidates(self, field: Field) -> list[Any]:
        """The best first."""
        match field.kind:
            case "yes_no":
                yes, no = field.options
                return [yes if self._holds(field.checks[0]) else no]
            case "checklist":
                return [[each for each, check in zip(field.options, field.checks, strict=True) if self._holds(check)]]
            case "count":
                return self._count(field)
            case "choice":
                return self._choice(field)
            case "text":
                return self._text(field)
        return []

    def _value(self, field: Field) -> Any:
        for value in self._candidates(field):
            if field.schema.fits(value):
                return value
        prompt = scoring.SHORT_ANSWER.format(field.question)
        return self._backend.generate_json(self._key_frames[-1:], prompt, field.schema, _FIELD_TOKENS)

    def answer(self) -> Any:
        whole: dict[str, Any] = {}
        for field in self._form.fields:
            *parents, name = ("", *field.path)
            place = whole
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = self._value(field)
        return whole[""]

    @property
    def unsure(self) -> list[tuple[str, ...]]:
        yes_no = (field for field in self._form.fields if field.kind == "yes_no")
        return [each.path for each in yes_no if RAISE_AT * CLEAR_SHARE <= self._best[each.checks[0]] < RAISE_AT]


def fill_in(
    backend: Backend, clips: Sequence[Record], form: Form, max_tokens: int = limits.USUAL_ANSWER_TOKENS
) -> JsonAnswer:
    """It always fits the form's schema."""
    if scoring.is_small(clips[-1]):
        fields = _FieldByField(backend, clips, form)
        if form.schema.fits(answer := fields.answer()):  # unless the schema ties one field to another
            return JsonAnswer.of(answer, fields.unsure)
        clips = single_frames(clips)[-1:]
    prompt = f"{form.question}\nAnswer in JSON that fits this schema: {form.schema.text}"
    return JsonAnswer.of(backend.generate_json(clips, prompt, form.schema, max_tokens))
