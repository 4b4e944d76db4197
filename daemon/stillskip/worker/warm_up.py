"""Loads a worker's model before it takes any camera, so that the first alert does not wait for that."""

from collections.abc import Sequence

from stillskip.errors import DeviceFailed, StillskipError
from stillskip.llm import scoring
from stillskip.models import Checkpoint
from stillskip.runtime import log
from stillskip.runtime.systemd import is_part_of_up
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup
from stillskip.watch.tracker import question_of

_CAMERAS_ASKED, _QUESTIONS = 16, 8


def _expected_model(context: WorkerContext, cameras: Sequence[str]) -> tuple[str, str | None] | None:
    """That of the records, or if there are none yet, that of the settings."""
    settings = context.settings
    latest = next(filter(None, map(context.recent.latest, cameras[:_CAMERAS_ASKED])), None)
    if latest and not is_part_of_up():  # there, the daemon that starts beside us has our settings
        return latest.model, latest.meta["revision"]
    if "model" not in settings.model_fields_set and (settings.engine or settings.backend):
        return None  # the engine may serve any
    checkpoint = Checkpoint(settings.model, settings.revision)
    return checkpoint.name, checkpoint.revision


def load_model(context: WorkerContext, groups: Sequence[WatchGroup], captioned: Sequence[str]) -> None:
    """A failure does not end the worker: records may yet come that can be served, and their jobs say if not."""
    try:
        if model := _expected_model(context, [*(group.camera for group in groups), *captioned]):
            questions = dict.fromkeys(question_of(watch) for group in groups for watch in group.watches.values())
            scoring.warm_up(context.llms.backends.for_model(*model), list(questions)[:_QUESTIONS])
    except DeviceFailed:
        raise
    except StillskipError as error:
        log.warning("the model is not loaded yet", error=str(error))
