"""Understands a worker's questions and loads its model before it takes any camera, so that no alert waits for that."""

from collections.abc import Sequence

from stillskip.config.settings import DEFAULT_MODEL
from stillskip.errors import DeviceFailed, QuestionRefused, StillskipError
from stillskip.llm import scoring
from stillskip.models import Checkpoint
from stillskip.runtime import log
from stillskip.runtime.process import loading_for_good
from stillskip.runtime.systemd import is_part_of_up
from stillskip.watch.job import WorkerContext
from stillskip.watch.plan import WatchGroup
from stillskip.watch.scores.criteria import criteria_of

_CAMERAS_ASKED, _QUESTIONS = 16, 8
_EXPLAINED = 128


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


def _has_small_model(context: WorkerContext, camera: str) -> bool:
    latest = context.reader.latest(camera)
    return scoring.is_small(latest) if latest else context.settings.model == DEFAULT_MODEL


def explain_watches(context: WorkerContext, groups: Sequence[WatchGroup], refuses: bool) -> None:
    """Logs what is looked for. It `refuses` a question that cannot be judged if somebody has just typed it."""
    distinct = {watch: group for group in groups for watch in group.watches.values() if not watch.choices}
    for watch, group in list(distinct.items())[:_EXPLAINED]:
        criteria = criteria_of(context.interpreter, watch, group.others)
        if criteria.problem and (not criteria.parts or _has_small_model(context, group.camera)):
            if refuses:
                raise QuestionRefused(f"{watch.question[:200]!r}: {criteria.problem}")
            log.error(criteria.problem, camera=group.camera, question=watch.question)
        elif not watch.looks_for and criteria.topic.looks_for != watch.question:
            log.info("a question is understood", question=watch.question, looks_for=criteria.topic.looks_for)


def load_model(context: WorkerContext, groups: Sequence[WatchGroup], captioned: Sequence[str]) -> None:
    """A failure does not end the worker: records may yet come that can be served, and their jobs say if not."""
    try:
        if model := _expected_model(context, [*(group.camera for group in groups), *captioned]):
            watches = list(dict.fromkeys(watch for group in groups for watch in group.watches.values()))[:_QUESTIONS]
            questions = [part.question for each in watches for part in criteria_of(context.interpreter, each).parts]
            with loading_for_good():
                backend = context.llms.backends.for_model(*model)
            scoring.warm_up(backend, [text for each in questions for text in each.yes_no_texts])
    except DeviceFailed:
        raise
    except StillskipError as error:
        log.warning("the model is not loaded yet", error=str(error))
