"""History: one line of text per active period, kept long after the embeddings have expired."""

import json
import time
from contextlib import suppress
from typing import Any

from stillskip.errors import RequestRefused
from stillskip.fleet.store.masks import WITHHELD, Masks
from stillskip.llm.backends.base import Backend
from stillskip.llm.grounding import grounded, true_frames
from stillskip.records import Reader
from stillskip.records.frames import activity
from stillskip.records.record import Record
from stillskip.units import NS
from stillskip.watch.alert_state import Note
from stillskip.watch.job import Context, Job
from stillskip.watch.notices import Notices
from stillskip.watch.replay import stored_records
from stillskip.watch.state_store import Ledger, TakenOver
from stillskip.watch.tail import Tail

STREAM = "captions"
_QUESTION, _TOKENS = "Describe in one sentence what happens.", 48
_POSITION = "captions:entry"
_LONGEST_S = 120  # endless activity still gets a line this often
_SILENCE_S = 60  # a period whose camera went away ends after this

Period = dict[str, Any]
"""Its times, and the `entry`, `epoch`, `geometry` and `score` of its busiest clip. Empty if there is none."""


def describe(backend: Backend, record: Record) -> str:
    """One line on what happens in a clip."""
    return " ".join("".join(grounded(backend, true_frames(backend, record), _QUESTION, _TOKENS)).split())


def shown_captions(reader: Reader, masks: Masks, camera: str, since_ns: int | None) -> list[Note]:
    """The stored ones, but for those that may tell what is under a mask."""
    notes = reader.store.notes(camera, STREAM, since_ns)
    return [note for note in notes if not masks.withhold(camera, note.get("time_ns", 0), note.get("geometry"))]


def extended(period: Period, record: Record) -> tuple[Period, Period]:
    """The period that the record ends, and the one that is open after it."""
    score, ended = activity(record), {}
    if period and (
        not score or record.epoch != period["epoch"] or record.time_ns[-1] - period["since_ns"] > _LONGEST_S * NS
    ):
        ended, period = period, {}
    if score:
        own = {"entry": record.id, "epoch": record.epoch, "geometry": record.meta.get("geometry"), "score": score}
        best = own if score > period.get("score", 0) else period
        times = {"since_ns": period.get("since_ns", record.time_ns[0]), "until_ns": record.time_ns[-1]}
        period = best | times | {"seen_s": time.time()}
    return ended, period


class Captions(Job):
    tasks = frozenset({STREAM})

    def __init__(self, context: Context, camera: str, from_start: bool = False) -> None:
        super().__init__(context, camera, STREAM, Notices(context.store.connection, camera, context.show))
        self._ledger = Ledger(context.store.connection, camera, context.settings.history_age, STREAM)
        self._from_start = from_start

    def _caption(self, period: Period) -> Note:
        """Of the period's busiest clip."""
        note: Note = {"type": "caption", "key": f"caption {period['since_ns']}", "camera": self.source}
        note |= {"time_ns": period["since_ns"], "since_ns": period["since_ns"], "until_ns": period["until_ns"]}
        note |= {"geometry": period.get("geometry")}
        try:
            if (record := self.context.reader.get(self.source, period["entry"])) is None:
                raise RequestRefused("its clips expired first")
            if self.context.register.masks().withhold_record(record):
                raise RequestRefused(WITHHELD)
            text = self.asker.attempt(record, lambda backend: describe(backend, record))
        except RequestRefused as error:
            return note | {"text": f"Activity that could not be described: {error}"}
        return note | {"text": text, "model": record.model, "revision": record.meta["revision"]}

    def _save(self, states: dict[str, str], ended: Period, **marks: bool) -> None:
        for note in self._ledger.commit(states, [self._caption(ended) | marks] if ended else []):
            self.context.show(note)

    def begin(self) -> None:
        with suppress(TakenOver):
            if not self._ledger.load([_POSITION])[_POSITION]:
                newest = None if self._from_start else self.context.store.newest(self.source)
                self._ledger.commit({_POSITION: self.left_group_position() or newest or "0-0"})

    def spell(self, owned: frozenset[str]) -> None:
        stored = self._ledger.load([STREAM, _POSITION])
        period: Period = json.loads(stored[STREAM] or "{}")
        tail = Tail(self.context.store, self.source, stored[_POSITION] or "0-0", self.notices)
        self.left_group_position()
        while self.owned():
            self.report_position(tail.after)
            for clip in tail.read(4):
                ended, period = extended(period, clip.record) if clip.record else ({}, period)
                self._save({STREAM: json.dumps(period), _POSITION: clip.entry}, ended)
            if period and tail.caught_up and time.time() - period["seen_s"] > _SILENCE_S:
                ended, period = period, {}
                self._save({STREAM: "{}"}, ended)


class CaptionsReplay(Captions):
    def __init__(self, context: Context, camera: str) -> None:
        super().__init__(context, camera)
        self._end = context.reader.store.newest(camera)

    def run(self) -> None:
        written = {note.get("since_ns") for note in self.context.reader.store.notes(self.source, STREAM)}
        period: Period = {}
        for record in stored_records(self.context, self.source, self._end, self.notices):
            ended, period = extended(period, record)
            if ended and ended["since_ns"] not in written:
                self._save({}, ended, replay=True)
        if period and period["since_ns"] not in written:
            self._save({}, period, replay=True)
