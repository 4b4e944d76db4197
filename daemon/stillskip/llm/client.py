"""The public model API: a watch's scores and `ask`'s answers, about records that the caller holds."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stillskip import limits
from stillskip.config import Settings
from stillskip.config.answer_schema import AnswerSchema
from stillskip.config.watch import PRESETS
from stillskip.errors import ModelError, QuestionRefused, RecordError
from stillskip.llm import scoring
from stillskip.llm.answering import json_answer, text_answer
from stillskip.llm.backends import Backends
from stillskip.llm.readings import Question, read
from stillskip.llm.understanding import Interpreter
from stillskip.llm.understanding.interpreter import Meaning
from stillskip.llm.understanding.phrasebook import PlainForm
from stillskip.records import Record, single_frame
from stillskip.records.frames import blindness


def _checked(question: str) -> str:
    limits.check_question(question)
    return PRESETS.get(question, question)


def _has_no_rows(record: Record) -> RecordError:
    return RecordError(f"{record.id} is a still record, and has no rows; pass reader.resolve(record)")


class Llm:
    """What `connect` gives. Any number of threads may share one, and what they ask at the same time is batched."""

    def __init__(self, settings: Settings) -> None:
        self._backends, self._interpreter = Backends(settings), Interpreter(settings.question_model)

    def _meaning(self, question: str, record: Record) -> Meaning:
        try:
            return self._interpreter.meaning(question)
        except (QuestionRefused, ModelError):
            if scoring.is_small(record):
                raise
            return Meaning((PlainForm(question),))  # a larger model may well manage it

    def score(self, record: Record, question: str, step: int = -1) -> float:
        """From 0 to 1, as a watch scores that step. One raises from 0.7. `question` may be a preset's name."""
        if record.still:
            raise _has_no_rows(record)
        if not -record.grid[0] <= step < record.grid[0]:
            raise RecordError(f"{record.id} has {record.grid[0]} steps, and so no step {step}")
        frame, question = single_frame(record, step), _checked(question)
        meaning = self._meaning(question, record)
        is_only_reworded = len(meaning.conditions) == 1 and not (meaning.conditions[0].negate or meaning.least_s)
        asked = {
            each: Question(each.looks_for, written=question if is_only_reworded else None)
            for each in meaning.conditions
        }
        readings = read(self._backends.for_record(record), frame, list(asked.values()))
        scores = (
            scoring.of_condition(float(readings[asked[each]] or 0), each.negate, blindness(frame)) for each in asked
        )
        return round(min(scores), 4)

    def _clips(self, records: Record | Iterable[Record]) -> Sequence[Record]:
        """A still record adds nothing to the one that it repeats."""
        records = [records] if isinstance(records, Record) else list(records)
        if not records:
            raise RecordError("there are no records to answer about")
        clips = [record for record in records if not record.still]
        held = {(clip.camera, clip.id) for clip in clips}
        if orphan := next((each for each in records if each.still and (each.camera, each.same_as) not in held), None):
            raise _has_no_rows(orphan)
        return clips

    def stream(self, records: Record | Iterable[Record], question: str, max_tokens: int = 128) -> Iterator[str]:
        """The text of `answer`, in pieces as it is written."""
        question, clips = _checked(question), self._clips(records)
        return text_answer(self._backends.for_clips(clips), self._interpreter, clips, question, max_tokens)

    def answer(
        self,
        records: Record | Iterable[Record],
        question: str,
        schema: dict[str, Any] | str | None = None,
        max_tokens: int = 128,
    ) -> Any:
        """Text; or with a JSON Schema, a value that fits it, such as a dictionary."""
        if schema is None:
            return "".join(self.stream(records, question, max_tokens)).strip()
        held_to, question, clips = AnswerSchema.of(schema), _checked(question), self._clips(records)
        backend = self._backends.for_clips(clips)
        return json.loads(json_answer(backend, self._interpreter, clips, question, held_to, max_tokens))
