"""Adds a sentence and a clip to each incident, after its alert has gone out. Any worker may do that."""

import threading
import time

from stillskip.errors import EngineUnavailable, RedisUnavailable, StillskipError
from stillskip.incidents import CLIP_AFTER_NS, CLIP_BEFORE_NS, Incident
from stillskip.llm.captions import describe_frame
from stillskip.records import Reader, single_frame, step_shown_at
from stillskip.runtime import log
from stillskip.units import NS
from stillskip.watch.job import WorkerContext

_RECORD_WAIT_S, _ENGINE_WAIT_S = 120, 3600
_ROOM_WAIT_S = 900  # well within the time for which Redis keeps a busy camera's records


def _reader_for(context: WorkerContext, incident: Incident) -> Reader:
    """What has only just happened is in Redis, whatever the state of the archive."""
    return context.reader if incident.late or incident.replay else context.recent


def _describe(context: WorkerContext, incident: Incident) -> bool:
    """False if its clip has not closed yet."""
    reader = _reader_for(context, incident)
    if (record := reader.get(incident.source, incident.entry)) is None:
        return False
    whole = reader.resolve(record)
    if context.incidents.masks().withhold_record(whole):
        return True
    frame = single_frame(whole, step_shown_at(record, whole, incident.time_ns))
    sentence = describe_frame(context.llms.backends.for_record(frame), frame)
    context.incidents.store.amend(incident.id, sentence=sentence or None, geometry=whole.meta.get("geometry"))
    return True


def _film(context: WorkerContext, incident: Incident) -> None:
    from stillskip.incidents.clips import clip_to_keep

    since_ns, until_ns = incident.time_ns - CLIP_BEFORE_NS, incident.time_ns + CLIP_AFTER_NS
    if clip := clip_to_keep(
        _reader_for(context, incident).store, incident.source, since_ns, until_ns, context.incidents.masks()
    ):
        context.incidents.store.keep(f"clip {incident.id}", clip)


def do_task(context: WorkerContext, task: str) -> float | None:
    """Returns how long to wait before trying it again, if that is worth it."""
    kind, _, identity = task.partition(" ")
    if (incident := context.incidents.store.get(identity)) is None:
        return None
    age_s = (time.time_ns() - incident.time_ns) / NS
    if context.llms.machine_is_short and age_s < _ROOM_WAIT_S:  # this costs as much as six frames of a watch
        return 5
    try:
        if kind == "clip":
            _film(context, incident)
        elif not _describe(context, incident) and age_s < _RECORD_WAIT_S:
            return 1
    except RedisUnavailable:
        raise
    except EngineUnavailable:
        return 30 if age_s < _ENGINE_WAIT_S else None
    except Exception as error:  # whatever it is, the next incident deserves its turn
        cause = str(error) if isinstance(error, StillskipError) else type(error).__name__
        log.warning(f"an incident gets no {kind}", camera=incident.camera, incident=identity, error=cause)
    return None


def do_due_tasks(context: WorkerContext, stopping: threading.Event) -> None:
    for task in context.incidents.store.due_tasks():
        context.incidents.store.plan(task, do_task(context, task))
        if stopping.is_set():
            return
