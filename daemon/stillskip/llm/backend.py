"""The one interface to an LLM, and the rule for which model serves a record."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from stillskip.config import Settings
from stillskip.errors import ConfigError
from stillskip.models import Checkpoint
from stillskip.records.record import Record

TOP_TOKENS = 20


class Backend(Protocol):
    def first_tokens(self, records: Sequence[Record], questions: Sequence[str]) -> list[dict[str, float]]:
        """Per question, the log-probabilities of the likeliest first tokens. The clips are prefilled once."""

    def generate(self, records: Sequence[Record], question: str, max_tokens: int) -> Iterator[str]:
        """The greedy answer, in pieces. Without records, the question stands alone."""


def open_backend(checkpoint: Checkpoint, settings: Settings) -> Backend:
    if settings.engine:
        from stillskip.llm.vllm import VllmBackend

        return VllmBackend(checkpoint, settings)
    from stillskip.llm.local import LocalBackend

    return LocalBackend(checkpoint, settings.device, settings.dtype)


class Backends:
    """Loads the model that the records name. If one was given, records of any other are refused."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._given = settings.model if "model" in settings.model_fields_set else None
        self._loaded: tuple[tuple[str, str | None], Backend] | None = None
        self._lock = threading.Lock()

    def for_record(self, record: Record) -> Backend:
        return self.for_model(record.model, record.meta["revision"])

    def for_model(self, model: str, revision: str | None) -> Backend:
        with self._lock:
            if self._loaded is None or self._loaded[0] != (model, revision):
                checkpoint = self._checkpoint(model, revision)
                self._loaded = None  # frees the old model first
                self._loaded = (model, revision), open_backend(checkpoint, self._settings)
            return self._loaded[1]

    def _checkpoint(self, model: str, revision: str | None) -> Checkpoint:
        name = self._given or model
        # A folder may be a copy of the records' model under another path. Its revision tells.
        if name == model or Path(name).expanduser().is_dir():
            checkpoint = Checkpoint(name, revision)
            if revision in (None, checkpoint.revision):
                return checkpoint
            name = f"{name} (revision {checkpoint.revision})"
        raise ConfigError(
            f"the records fit {model} (revision {revision}), not {name}: embeddings fit one checkpoint only"
        )
