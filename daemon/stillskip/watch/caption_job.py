"""Captions: one line of text for each episode, kept long after the embeddings have expired."""

import json
import time

from stillskip.errors import RequestRefused
from stillskip.fleet.store import WITHHELD
from stillskip.llm.captions import STREAM, Episode, describe, extended
from stillskip.records import Caption
from stillskip.watch.job import IDLE_S, Job, WorkerContext
from stillskip.watch.llm_client import LlmClient
from stillskip.watch.replay import stored_records
from stillskip.watch.state_store import AlertStateStore
from stillskip.watch.tail import Tail

_POSITION = "captions:entry"
_SILENCE_S = 60  # an episode whose camera went away ends after this


class CaptionJob(Job):
    """The job that captions one live camera's episodes."""

    kind, tasks = STREAM, frozenset({STREAM})

    def __init__(self, context: WorkerContext, camera: str, from_start: bool = False) -> None:
        super().__init__(context, camera)
        self._state_store = AlertStateStore(context.store.connection, camera, context.settings.history_age, STREAM)
        self._from_start = from_start
        self._tail: Tail | None = None
        self._episode: Episode = {}

    def _caption(self, episode: Episode) -> Caption:
        """Of the episode's busiest clip."""
        note: Caption = {"type": "caption", "key": f"caption {episode['since_ns']}", "camera": self.source}
        note |= {"time_ns": episode["since_ns"], "since_ns": episode["since_ns"], "until_ns": episode["until_ns"]}
        note |= {"geometry": episode.get("geometry")}
        try:
            if (record := self.context.reader.get(self.source, episode["entry"])) is None:
                raise RequestRefused("its clips expired first")
            if self.context.incidents.masks().withhold_record(record):
                raise RequestRefused(WITHHELD)
            text = self.llm.attempt(record, lambda backend: describe(backend, record))
        except RequestRefused as error:
            return note | {"text": f"Activity that could not be described: {error}"}
        return note | {"text": text, "model": record.model, "revision": record.meta["revision"]}

    def _save(self, states: dict[str, str], ended: Episode, replay: bool = False) -> None:
        captions = [self._caption(ended) | ({"replay": True} if replay else {})] if ended else []
        for note in self._state_store.commit(states, captions):
            self.context.show(note)

    def reset(self) -> None:
        self._tail = self.position = None

    def _take_up(self) -> Tail:
        stored = self._state_store.load([STREAM, _POSITION])
        if not stored[_POSITION]:
            newest = None if self._from_start or self.begun else self.context.store.newest(self.source)
            stored[_POSITION] = newest or "0-0"
            self._state_store.commit({_POSITION: stored[_POSITION]})
        self.begun, self._episode = True, json.loads(stored[STREAM] or "{}")
        return Tail(self.context.store, self.source, stored[_POSITION], self.notices)

    def work(self) -> float:
        if not self.owned():
            if not self.begun:
                self._take_up()
            self.reset()
            return IDLE_S
        tail, self._tail = self._tail or self._take_up(), None  # it is good again only if all that it gives is saved
        for clip in tail.read(4):
            ended, self._episode = extended(self._episode, clip.record) if clip.record else ({}, self._episode)
            self._save({STREAM: json.dumps(self._episode), _POSITION: clip.entry}, ended)
        if self._episode and tail.caught_up and time.time() - self._episode["seen_s"] > _SILENCE_S:
            self._save({STREAM: "{}"}, self._episode)
            self._episode = {}
        self._tail, self.position = tail, tail.after
        return IDLE_S if tail.caught_up else 0


class CaptionReplay(CaptionJob):
    """A `CaptionJob` that works through what is stored, and then ends."""

    def __init__(self, context: WorkerContext, camera: str) -> None:
        super().__init__(context, camera)
        self.llm = LlmClient(context.llms, self.notices, self.stopping, patient=True)
        self._end = context.reader.store.newest(camera)

    def run(self) -> None:
        written = {note.get("since_ns") for note in self.context.reader.store.notes(self.source, STREAM)}
        episode: Episode = {}
        for record in stored_records(self.context, self.source, self._end, self.notices):
            ended, episode = extended(episode, record)
            if ended and ended["since_ns"] not in written:
                self._save({}, ended, replay=True)
        if episode and episode["since_ns"] not in written:
            self._save({}, episode, replay=True)
