"""Which back end serves a record: always one with the model that the record names."""

import pkgutil
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stillskip.config import Settings
from stillskip.errors import (
    ConfigError,
    DeviceFailed,
    EngineUnavailable,
    ModelError,
    ModelUnserved,
    RecordError,
    StillskipError,
)
from stillskip.llm.backends.base import Backend
from stillskip.llm.backends.engines import Engines
from stillskip.models import Checkpoint
from stillskip.records import Record

BACKENDS = {
    "local": "stillskip.llm.backends.local:open_local",  # the default without an engine
    "vllm": "stillskip.llm.backends.vllm:open_vllm",
}
"""By the setting `backend`. Each is called with a `BackendRequest`, and imported only when it is used."""
_LOCAL_MODELS, _ENGINE_MODELS = 2, 16  # the most that are kept: during an upgrade there are two
_RETRY_S = 30.0


@dataclass(frozen=True)
class BackendRequest:
    """All that a back end is opened with."""

    checkpoint: Checkpoint
    settings: Settings
    is_given: bool  # the settings speak of this model, so `engine_model` names it
    engines: Engines  # shared by all models
    threads: int | None
    on_failure: Callable[[DeviceFailed], None] | None


@dataclass
class _Slot:
    """One model's back end, or why it could not be opened."""

    backend: Backend | None = None
    failure: StillskipError | None = None
    failed_at: float = 0
    loading: threading.Lock = field(default_factory=threading.Lock)


class Backends:
    """The back ends of a process, by model. Each is opened when a record first needs it."""

    def __init__(
        self,
        settings: Settings,
        only_given: bool = True,
        threads: int | None = None,
        on_failure: Callable[[DeviceFailed], None] | None = None,
    ) -> None:
        """With `only_given`, records of any model but that of the settings, if they name one, are refused.

        `on_failure` should end the process, whichever caller meets the error.
        """
        self._settings, self._only_given, self._threads = settings, only_given, settings.worker_threads or threads
        self._on_failure = on_failure
        self._given = settings.model if "model" in settings.model_fields_set else None
        self._slots: OrderedDict[tuple[str, str | None], _Slot] = OrderedDict()
        self._lock = threading.Lock()
        self.engines, has_engine = Engines(settings), settings.engine or settings.more_engines
        self._kind = settings.backend or ("vllm" if has_engine else "local")
        if self._kind not in BACKENDS:
            raise ConfigError(f"backend must be one of {', '.join(BACKENDS)}")
        if self._kind == "vllm" and not has_engine:
            raise ConfigError("backend vllm needs engine, the server's URL")

    def for_record(self, record: Record) -> Backend:
        return self.for_model(record.model, record.meta["revision"])

    def for_clips(self, clips: Sequence[Record]) -> Backend:
        """That stand in one prompt."""
        if len({(clip.model, clip.meta["revision"]) for clip in clips}) > 1:
            raise RecordError("this video is of several models, as after a change of model; ask about each part")
        return self.for_record(clips[-1])

    def for_model(self, model: str, revision: str | None) -> Backend:
        """Only those who want the same model wait while it loads."""
        with self._lock:
            slot = self._slots.setdefault((model, revision), _Slot())
            self._slots.move_to_end((model, revision))
        with slot.loading:
            if slot.backend is None and (slot.failure is None or time.monotonic() - slot.failed_at > _RETRY_S):
                try:
                    slot.backend = self._open(model, revision)
                except DeviceFailed as error:
                    if self._on_failure:
                        self._on_failure(error)
                    raise
                except ConfigError as error:
                    slot.failure, slot.failed_at = ModelUnserved(str(error)), time.monotonic()
                except ModelError as error:  # such as a download that failed
                    slot.failure, slot.failed_at = EngineUnavailable(str(error)), time.monotonic()
                self._make_room()
            if slot.backend is None:
                assert slot.failure is not None
                raise slot.failure.with_traceback(None)
            return slot.backend

    def _make_room(self) -> None:
        with self._lock:
            loaded = [key for key, slot in self._slots.items() if slot.backend]
            failed = [key for key, slot in self._slots.items() if slot.failure and not slot.backend]
            for key in (
                loaded[: -(_LOCAL_MODELS if self._kind == "local" else _ENGINE_MODELS)] + failed[:-_ENGINE_MODELS]
            ):
                del self._slots[key]

    def _open(self, model: str, revision: str | None) -> Backend:
        checkpoint, is_given = self._checkpoint(model, revision)
        request = BackendRequest(checkpoint, self._settings, is_given, self.engines, self._threads, self._on_failure)
        return pkgutil.resolve_name(BACKENDS[self._kind])(request)

    def _checkpoint(self, model: str, revision: str | None) -> tuple[Checkpoint, bool]:
        """And whether the settings speak of this one."""
        name = self._given or model
        # A folder may be a copy of the records' model under another path. Its revision tells.
        if name == model or Path(name).expanduser().is_dir():
            checkpoint = Checkpoint(name, revision)
            if revision in (None, checkpoint.revision):
                return checkpoint, True
            name = f"{name} (revision {checkpoint.revision})"
        if not self._only_given and self._given not in (None, model):
            checkpoint = Checkpoint(model, revision)
            if revision in (None, checkpoint.revision):
                return checkpoint, False
        raise ConfigError(
            f"the records fit {model} (revision {revision}), not {name}: embeddings fit one checkpoint only"
        )
