"""Answers a question about a time range, spending a token budget on the clips where something changed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from stillskip.errors import RecordError, StillskipError
from stillskip.llm.backend import CUT_SHORT, Backend
from stillskip.llm.routing import Backends
from stillskip.records import Reader
from stillskip.records.frames import activity
from stillskip.records.record import Record
from stillskip.units import format_time
from stillskip.watch import captions
from stillskip.watch.grounding import checked, claims, grounded

STAGE_TOKENS = 768  # of video in one prompt; small models lose the thread in more
_NOTES_PER_SUMMARY = 12
_MOST_NOTES = 144


@dataclass(frozen=True)
class Candidate:
    """A clip that the budget might be spent on."""

    entry: str  # of the record that has the rows
    since_ns: int
    until_ns: int
    tokens: int
    activity: int


@dataclass(frozen=True)
class Piece:
    """Part of the output. Consecutive pieces with the same kind and times belong to one paragraph."""

    kind: str  # notice, caption, note or answer
    since_ns: int
    until_ns: int
    text: str


def choose(clips: Sequence[Candidate], budget: int) -> list[Candidate]:
    """In time order. Every active period gets its busiest clip before any gets a second."""
    periods: list[list[Candidate]] = [[]]
    for clip in clips:
        if clip.activity:
            periods[-1].append(clip)
        elif periods[-1]:
            periods.append([])
    ranked = sorted((sorted(p, key=lambda clip: -clip.activity) for p in periods if p), key=lambda p: -p[0].activity)
    candidates = [clip for turn in zip_longest(*ranked) for clip in turn if clip] or list(clips[-1:])
    chosen: list[Candidate] = []
    for clip in candidates:
        if not chosen or clip.tokens <= budget:
            chosen.append(clip)
            budget -= clip.tokens
    return sorted(chosen, key=lambda clip: clip.since_ns)


def stages(clips: Sequence[Candidate]) -> list[list[Candidate]]:
    groups: list[list[Candidate]] = []
    for clip in clips:
        if not groups or sum(each.tokens for each in groups[-1]) + clip.tokens > STAGE_TOKENS:
            groups.append([])
        groups[-1].append(clip)
    return groups


def outages(events: Sequence[dict[str, Any]], since_ns: int, until_ns: int) -> list[Piece]:
    """The parts of the range in which nothing was seen."""
    spans: list[tuple[int, int, str]] = []
    offline = None
    for event in [*events, {"type": "online", "time_ns": until_ns}]:
        if event["type"] == "offline":
            offline = offline or event
        elif event["type"] == "online" and offline:
            spans.append((offline["time_ns"], event["time_ns"], f"The camera was offline ({offline.get('reason')})."))
            offline = None
        elif event["type"] == "gap":
            text = f"Some video was lost ({event.get('cause')})."
            span = (event.get("since_ns", 0), event.get("until_ns", event["time_ns"]), text)
            spans.append(
                (spans.pop()[0], *span[1:])
                if spans and spans[-1][2] == text and span[0] - spans[-1][1] < 60e9
                else span
            )
    return [
        Piece("notice", max(a, since_ns), min(b, until_ns), text)
        for a, b, text in spans
        if a < until_ns and b >= since_ns
    ]


class Inquiry:
    def __init__(self, reader: Reader, backends: Backends, camera: str, question: str, max_tokens: int = 128) -> None:
        self._reader, self._backends, self._camera = reader, backends, camera
        self._question, self._max_tokens = question, max_tokens
        self._several_days = False

    def answer(self, since_ns: int | None, until_ns: int | None, budget: int) -> Iterator[Piece]:
        reader, camera = self._reader, self._camera
        clips = [self._clip(record) for record in reader.range(camera, since_ns, until_ns)]
        oldest = next(reader.range(camera), None)
        events = reader.events(camera)
        history = reader.store.notes(camera, captions.STREAM, since_ns)
        if not (oldest or events or history):
            raise StillskipError(
                f"nothing is stored for camera {camera}; there are: {', '.join(reader.cameras()) or 'none'}"
            )
        began = events[0]["time_ns"] if events else 0
        start = since_ns or began or (clips[0].since_ns if clips else 0)
        end = until_ns or (
            clips[-1].until_ns
            if clips and since_ns is None
            else max(time.time_ns(), clips[-1].until_ns if clips else 0)
        )
        stored_from = min(end, oldest.time_ns[0] if oldest else end)
        history = [n for n in history if n.get("until_ns", 0) >= start and n["time_ns"] < stored_from and "text" in n]
        if start < stored_from - 1e9 or not clips:
            expired = stored_from > max(start, began) and (
                oldest is None or oldest.meta.get("previous", "0-0") != "0-0"
            )
            text = "The video has expired." if expired or history else "Nothing was recorded."
            if history:
                text += " Using its captions."
            yield Piece("notice", start, stored_from if clips else end, text)
        yield from outages(events, start, end)
        notes = [Piece("caption", n["time_ns"], n["until_ns"], str(n["text"])) for n in history]
        yield from notes
        chosen = choose(clips, budget)
        if (active := sum(bool(clip.activity) for clip in clips)) > len(chosen):
            yield Piece(
                "notice", start, end, f"Looking at {len(chosen)} of {active} clips with change; --budget allows more."
            )
        backend, groups = None, stages(chosen)
        for group in groups:
            records = self._records(group)
            span, said = (group[0].since_ns, group[-1].until_ns), ""
            if not records:
                yield Piece("notice", *span, "The video has expired.")
                continue
            backend = self._backends.for_record(records[-1])
            alone = len(groups) == 1 and not notes
            for text in grounded(backend, records, self._question, self._max_tokens if alone else 64):
                said += text
                yield Piece("answer" if alone else "note", *span, text)
            if alone:
                return
            notes.append(Piece("note", *span, said))
        if backend is None and (named := [note for note in history if "model" in note]):
            backend = self._backends.for_model(named[-1]["model"], named[-1].get("revision"))
        if backend is not None:
            yield from self._summarise(backend, notes)

    @staticmethod
    def _clip(record: Record) -> Candidate:
        _, rows, columns = record.grid
        return Candidate(
            record.same_as or record.id,
            record.time_ns[0],
            record.time_ns[-1],
            record.tokens or rows * columns,
            activity(record),
        )

    def _records(self, group: Sequence[Candidate]) -> list[Record]:
        records = [record for clip in group if (record := self._reader.get(self._camera, clip.entry))]
        if len({(record.model, record.meta["revision"]) for record in records}) > 1:
            raise RecordError("the camera changed its model within this range; ask about each part")
        return records

    def _summarise(self, backend: Backend, notes: list[Piece]) -> Iterator[Piece]:
        """Notes are condensed a dozen at a time, until one prompt holds them all."""
        self._several_days = len({format_time(note.since_ns)[:10] for note in notes}) > 1
        if len(notes) > _MOST_NOTES:
            yield Piece(
                "notice",
                notes[0].since_ns,
                notes[-1].until_ns,
                f"Summarising {_MOST_NOTES} of {len(notes)} notes, evenly spaced.",
            )
            notes = [notes[n * len(notes) // _MOST_NOTES] for n in range(_MOST_NOTES)]
        while len(notes) > _NOTES_PER_SUMMARY:
            groups = [notes[at : at + _NOTES_PER_SUMMARY] for at in range(0, len(notes), _NOTES_PER_SUMMARY)]
            notes = [
                Piece("note", g[0].since_ns, g[-1].until_ns, "".join(self._condense(backend, g, 64))) for g in groups
            ]
        for text in self._condense(backend, notes, self._max_tokens):
            yield Piece("answer", notes[0].since_ns, notes[-1].until_ns, text)

    def _condense(self, backend: Backend, notes: Sequence[Piece], max_tokens: int) -> Iterator[str]:
        """It may speak only of kinds of thing that a note does."""
        times = [format_time(note.since_ns) for note in notes]
        times = times if self._several_days else [time[11:] for time in times]
        texts = [" ".join(note.text.removesuffix(CUT_SHORT).split()) for note in notes]
        lines = "\n".join(f"- At {time}: {text}" for time, text in zip(times, texts, strict=True))
        prompt = f"These are notes on what a camera saw:\n{lines}\n\nUsing only these notes, answer: {self._question}"
        noted = {
            kind
            for note, text in zip(notes, texts, strict=True)
            for sentence in text.split(". ")
            for kind in claims(sentence, self._question if note.kind == "note" else "")
        }
        return checked(backend.generate([], prompt, max_tokens), self._question, noted.__contains__)
