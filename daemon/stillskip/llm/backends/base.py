"""The one interface to an LLM."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from stillskip.config.answer_schema import AnswerSchema
from stillskip.models.prompt import Prompter
from stillskip.records import Record

TOP_TOKENS = 20
CUT_SHORT = " [cut short]"


class Backend(Protocol):
    """One language model, wherever it runs.

    Any number of threads may call it, and what they ask at the same time is done together.
    """

    prompter: Prompter
    name: str
    """The same for back ends that give the same answers."""
    width: int
    """How many frames it does well to be asked about at once."""

    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        """Per question, the log-probabilities of the likeliest first tokens. The clips are read once."""

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        """The greedy answer, in pieces. Without records, the question stands alone.

        If the answer does not end within `max_tokens`, the last piece is `CUT_SHORT`.
        """

    def generate_json(self, records: Sequence[Record], question: str, schema: AnswerSchema, max_tokens: int) -> Any:
        """An answer that fits the schema, parsed. It is never cut short, so it may take more than `max_tokens`."""
