"""One answer about some clips, in the way that suits their model."""

from collections.abc import Iterator, Sequence

from stillskip.config.answer_schema import AnswerSchema
from stillskip.llm import scoring
from stillskip.llm.backends import Backend
from stillskip.llm.grounding import grounded, true_frames
from stillskip.llm.plain_answers import plain_answer
from stillskip.llm.structured import Form, fill_in
from stillskip.llm.understanding import Interpreter
from stillskip.records import Record, changed_cells


def pruning_missed_change(record: Record) -> bool:
    """It left only the first step, so a model that saw the pruned clip would miss all that came later."""
    return any(changed_cells(record)[1:]) and not any(record.counts[1:])


def _as_shown(backend: Backend, clips: Sequence[Record]) -> list[Record]:
    return [each for clip in clips for each in (true_frames(backend, clip) if pruning_missed_change(clip) else [clip])]


def text_answer(
    backend: Backend,
    interpreter: Interpreter,
    clips: Sequence[Record],
    question: str,
    max_tokens: int,
    context: str = "",
) -> Iterator[str]:
    """`context` is what was said before the question. A small model is not told."""
    clips = _as_shown(backend, clips)
    if scoring.is_small(clips[-1]):
        return plain_answer(backend, interpreter, clips, question, max_tokens)
    return grounded(backend, clips, question, max_tokens, context)


def json_answer(
    backend: Backend,
    interpreter: Interpreter,
    clips: Sequence[Record],
    question: str,
    schema: AnswerSchema,
    max_tokens: int,
    context: str = "",
) -> str:
    if scoring.is_small(clips[-1]):
        return fill_in(backend, clips, Form.of(interpreter, question, schema), max_tokens)
    return fill_in(backend, _as_shown(backend, clips), Form(context + question, schema, fields=()), max_tokens)
