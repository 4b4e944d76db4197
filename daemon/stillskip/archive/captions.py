"""Gives episodes their captions, the newest first. That never holds up archiving, and can be made up for later."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stillskip.archive.writer import locked
from stillskip.coord import LeaseHeld
from stillskip.errors import ConfigError, EngineUnavailable, NotFound, RecordError, RequestRefused, StillskipError
from stillskip.llm import captions
from stillskip.llm.questions import QuestionClient
from stillskip.records import RedisStore
from stillskip.records.archive.tables import Archive, Row, quoted

_WITHOUT = "caption = ''"


def _text(episode: Row, store: RedisStore, questions: QuestionClient, may_load: bool) -> str:
    """A worker that keeps captions may have written it already."""
    for note in store.notes(episode["camera"], captions.STREAM, episode["since_ns"]):
        if note.get("since_ns") == episode["since_ns"] and note.get("text"):
            return str(note["text"])
    try:
        (part,) = questions.put("caption", may_load, camera=episode["camera"], entry=episode["entry"])
    except EngineUnavailable:  # the episode is not at fault
        raise
    except (ConfigError, NotFound, RecordError, RequestRefused) as error:
        return f"Activity that could not be described: {error}"
    return part["text"] or "Activity"


def caption_episodes(
    archive: Archive,
    store: RedisStore,
    questions: QuestionClient,
    show: Callable[[dict[str, Any]], None],
    stopping: threading.Event,
    may_load: bool = True,
) -> None:
    """It returns early if no LLM answers."""
    with suppress(LeaseHeld), locked(store.connection, archive.location, "-captions"):
        columns, newest_first = ["camera", "since_ns", "until_ns", "entry"], [("since_ns", "desc")]
        while not stopping.is_set() and (episodes := archive.rows("episodes", _WITHOUT, columns, newest_first, 1)):
            episode = episodes[0]
            try:
                text = _text(episode, store, questions, may_load)
            except StillskipError:
                return
            where = f"camera = {quoted(episode['camera'])} AND since_ns = {episode['since_ns']}"
            archive.update("episodes", where, {"caption": text})
            show({"type": "caption", "text": text} | episode)
