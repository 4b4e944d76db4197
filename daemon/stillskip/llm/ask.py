"""Answers a question about a time range, spending a token budget on the clips where something changed."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stillskip import limits
from stillskip.config.answer_schema import AnswerSchema
from stillskip.errors import ConfigError, NotFound
from stillskip.fleet.store import WITHHELD, Masks
from stillskip.llm import captions, scoring
from stillskip.llm.answering import json_answer, text_answer
from stillskip.llm.backends import CUT_SHORT, Backend, Backends
from stillskip.llm.clip_choice import PROMPT_VIDEOS, Candidate, candidate, choose, stages
from stillskip.llm.grounding import checked, claims, true_frames
from stillskip.llm.plain_answers import EMPTY_ANSWERS
from stillskip.llm.understanding import Interpreter
from stillskip.records import Period, Reader, Record
from stillskip.records.frames import steps_within, whole_steps
from stillskip.units import NS, format_time

_NOTES_PER_SUMMARY = 12
_MAX_NOTES, _TIMES_LISTED = 144, 6
_NO_STEPS = "No tokens of that time are kept: it lies between two steps, it was quiet, or they have expired."


class View(NamedTuple):
    """One camera's video in a range of time. None is an open end."""

    camera: str
    since_ns: int | None
    until_ns: int | None


@dataclass(frozen=True)
class Piece:
    """A part of the output. Consecutive pieces with the same kind and times belong to one paragraph."""

    kind: str  # notice, caption, note or answer
    since_ns: int
    until_ns: int
    text: str
    camera: str | None = None  # None for an answer about several
    moments: tuple[tuple[str, int], ...] = ()  # that it rests on: each a camera and a time


def notices(periods: Sequence[Period], captioned: bool) -> list[Piece]:
    """For the periods in which nothing can be seen. Losses with one cause that are close together are one."""
    pieces: list[Piece] = []
    for period in periods:
        match period.kind:
            case "recorded":
                continue
            case "offline":
                text = f"The camera was offline ({period.reason})."
            case "gap":
                text = f"Some video was lost ({period.cause})."
            case "expired":
                text = "The video has expired." + (" Using its captions." if captioned else "")
        since_ns = period.since_ns
        if period.kind == "gap" and pieces and pieces[-1].text == text and since_ns - pieces[-1].until_ns < 60 * NS:
            since_ns = pieces.pop().since_ns
        pieces.append(Piece("notice", since_ns, period.until_ns, text))
    return pieces


class RangeQuestion:
    """One question, on its way to an answer."""

    def __init__(
        self,
        reader: Reader,
        backends: Backends,
        interpreter: Interpreter,
        masks: Masks,
        question: str,
        max_tokens: int = 128,
        schema: AnswerSchema | None = None,
        context: str = "",
    ) -> None:
        """With a `schema`, there is one answer, as JSON. `context` is what was said before the question."""
        self._schema, self._context = schema, context
        self._interpreter, self._masks = interpreter, masks
        self._reader, self._backends, self._question, self._max_tokens = reader, backends, question, max_tokens
        self._several_days = self._several_cameras = False
        self._most_clips = math.inf
        self._notes: list[Piece] = []  # that have yet to be summarised
        self._for_schema: list[tuple[str, Candidate]] = []  # the chosen clips, each with its camera
        self.shows_progress = False  # by a piece without text, with the moments that the model is about to be shown
        self.backend: Backend | None = None  # that has answered
        self.video_tokens = 0  # that it was given

    def answer(self, views: Sequence[View], budget: int) -> Iterator[Piece]:
        """The views share the budget."""
        if not 0 < len(views) <= limits.CAMERAS_PER_QUESTION:
            raise ConfigError(f"a question is about 1 to {limits.CAMERAS_PER_QUESTION} cameras, not {len(views)}")
        self._several_cameras = len(views) > 1
        self._most_clips = PROMPT_VIDEOS // len(views) if self._schema else math.inf  # JSON takes one prompt
        for view in views:
            for piece in self._look(*view, budget // len(views)):
                yield replace(piece, camera=view.camera)
        pieces: Iterable[Piece] = ()
        if self._schema:
            pieces = [self._in_json(self._schema)]
        elif self.backend is not None and self._notes:
            pieces = self._summarise(self.backend, sorted(self._notes, key=lambda note: note.since_ns))
        yield from (replace(piece, camera=None if self._several_cameras else views[0].camera) for piece in pieces)

    def _look(self, camera: str, since_ns: int | None, until_ns: int | None, budget: int) -> Iterator[Piece]:
        reader = self._reader
        clips, withheld_ns = list[Candidate](), list[int]()
        for record in reader.range(camera, since_ns, until_ns):
            if not (steps := steps_within(record, since_ns, until_ns)):
                continue
            if self._masks.withhold_record(record):
                withheld_ns += [record.time_ns[step] for step in steps]
            else:
                clips.append(candidate(record, steps))
        periods = reader.coverage(camera, since_ns, until_ns)
        # A caption may tell of what lies outside the range, so it stands in only for video that is gone.
        start_is_stored = since_ns and reader.store.newest(camera, str(max(0, since_ns) // 10**6))
        history = [] if start_is_stored else captions.shown_captions(reader, self._masks, camera, since_ns)
        if not (periods or history or camera in reader.cameras()):
            raise NotFound(f"nothing is stored for camera {camera}; check its name, and that it has been online")
        start = since_ns or (periods[0].since_ns if periods else 0)
        last_ns = clips[-1].until_ns if clips else 0
        end = until_ns or (last_ns if clips and since_ns is None else max(time.time_ns(), last_ns))
        periods = [period.during(period.since_ns, min(end, period.until_ns)) for period in periods]
        periods = [period for period in periods if period.since_ns < period.until_ns]
        stored_from = min(end, clips[0].since_ns if clips else end)
        history = [n for n in history if n.get("until_ns", 0) >= start and n["time_ns"] < stored_from and "text" in n]
        known_from = periods[0].since_ns if periods else end
        if history and history[0]["time_ns"] < known_from:  # captions outlive the coverage
            periods.insert(0, Period("expired", start or history[0]["time_ns"], known_from))
        elif known_from > start + NS or not (clips or periods):
            yield Piece("notice", start, known_from, "Nothing was recorded.")
        yield from notices(periods, captioned=bool(history))
        notes = [
            Piece("caption", n["time_ns"], n["until_ns"], str(n["text"]), camera, ((camera, n["time_ns"]),))
            for n in history
        ]
        if withheld_ns:
            yield Piece("notice", withheld_ns[0], withheld_ns[-1], f"Some video is withheld: {WITHHELD}.")
        elif not clips and not notes and any(period.kind == "recorded" for period in periods):
            yield Piece("notice", start, end, _NO_STEPS)
        yield from notes
        self._notes += notes
        chosen = choose(clips, budget, self._most_clips)
        if (active := sum(bool(clip.activity) for clip in clips)) > len(chosen):
            left_out = f"Looking at {len(chosen)} of {active} clips with change. A shorter range leaves out fewer."
            yield Piece("notice", start, end, left_out)
        if self._schema:
            self._for_schema += [(camera, clip) for clip in chosen]
            return
        for group in (groups := stages(chosen)):
            records = self._shown(camera, group)
            span, said = (group[0].since_ns, group[-1].until_ns), ""
            if not records:
                yield Piece("notice", *span, "The video has expired.")
                continue
            backend = self.backend = self._backends.for_clips(records)
            alone = len(groups) == 1 and not notes and not self._several_cameras
            moments = tuple((camera, clip.busiest_ns) for clip in group)
            length = self._max_tokens if alone else 64
            if self.shows_progress:
                yield Piece("answer" if alone else "note", *span, "", camera, moments)
            for text in text_answer(backend, self._interpreter, records, self._question, length, self._context):
                said += text
                yield Piece("answer" if alone else "note", *span, text, camera, moments)
            self._notes += [] if alone else [Piece("note", *span, said, camera, moments)]
        if self.backend is None and (named := [note for note in history if "model" in note]):
            self.backend = self._backends.for_model(named[-1]["model"], named[-1].get("revision"))

    def _in_json(self, schema: AnswerSchema) -> Piece:
        chosen = sorted(self._for_schema, key=lambda pair: pair[1].since_ns)
        if not (records := [record for camera, clip in chosen for record in self._shown(camera, [clip])]):
            raise NotFound("no video of that time is stored, so there is no answer")
        backend = self.backend = self._backends.for_clips(records)
        text = json_answer(backend, self._interpreter, records, self._question, schema, self._max_tokens, self._context)
        moments = tuple((camera, clip.busiest_ns) for camera, clip in chosen)
        return Piece(
            "answer", chosen[0][1].since_ns, max(clip.until_ns for _, clip in chosen), str(text), moments=moments
        )

    def _shown(self, camera: str, group: Sequence[Candidate]) -> list[Record]:
        """What the model sees of those that are still stored."""
        shown: list[Record] = []
        for clip in group:
            if (record := self._reader.get(camera, clip.entry)) is None:
                continue
            if not clip.steps:
                shown.append(record)
            elif self._schema and scoring.is_small(record):  # it scores every step, as a watch does
                shown.append(whole_steps(record, clip.steps))
            else:
                shown += true_frames(self._backends.for_record(record), record, clip.steps)
        self.video_tokens += sum(record.tokens for record in shown)
        return shown

    def _summarise(self, backend: Backend, notes: list[Piece]) -> Iterator[Piece]:
        """Notes are condensed a dozen at a time, until one prompt holds them all."""
        self._several_days = len({format_time(note.since_ns)[:10] for note in notes}) > 1
        moments = tuple(moment for note in notes for moment in note.moments)[-_MAX_NOTES:]
        if scoring.runs_small_model(backend):  # it would add to them
            yield Piece(
                "answer", notes[0].since_ns, max(note.until_ns for note in notes), self._listed(notes), moments=moments
            )
            return
        if len(notes) > _MAX_NOTES:
            text = f"Summarising {_MAX_NOTES} of {len(notes)} notes, evenly spaced."
            yield Piece("notice", notes[0].since_ns, notes[-1].until_ns, text)
            notes = [notes[n * len(notes) // _MAX_NOTES] for n in range(_MAX_NOTES)]
        while len(notes) > _NOTES_PER_SUMMARY:
            groups = [notes[at : at + _NOTES_PER_SUMMARY] for at in range(0, len(notes), _NOTES_PER_SUMMARY)]
            notes = [
                Piece("note", g[0].since_ns, g[-1].until_ns, "".join(self._condense(backend, g, 64))) for g in groups
            ]
        for text in self._condense(backend, notes, self._max_tokens):
            yield Piece("answer", notes[0].since_ns, max(note.until_ns for note in notes), text, moments=moments)

    def _when(self, note: Piece) -> str:
        moment = format_time(note.since_ns)
        place = f", camera {note.camera}" if self._several_cameras and note.camera else ""
        return (moment if self._several_days else moment[11:]) + place

    def _listed(self, notes: Sequence[Piece]) -> str:
        """Each thing that they say, once, with its times."""
        times: dict[str, list[str]] = {}
        for note in notes:
            times.setdefault(" ".join(note.text.split()), []).append(self._when(note))
        if not (telling := [text for text in times if text not in EMPTY_ANSWERS]):
            return " ".join(times)
        sentences = []
        for text in telling[:_NOTES_PER_SUMMARY]:
            more = f"; and {left} more" if (left := len(times[text]) - _TIMES_LISTED) > 0 else ""
            sentences.append(f"{text.rstrip('.')} ({'; '.join(times[text][:_TIMES_LISTED])}{more}).")
        return " ".join(sentences) + CUT_SHORT * (len(telling) > _NOTES_PER_SUMMARY)

    def _condense(self, backend: Backend, notes: Sequence[Piece], max_tokens: int) -> Iterator[str]:
        """It may speak only of kinds of thing that a note does."""
        texts = [" ".join(note.text.removesuffix(CUT_SHORT).split()) for note in notes]
        lines = "\n".join(f"- At {self._when(note)}: {text}" for note, text in zip(notes, texts, strict=True))
        prompt = f"These are notes on what a camera saw:\n{lines}\n\nUsing only these notes, answer: {self._question}"
        noted = {
            kind
            for note, text in zip(notes, texts, strict=True)
            for sentence in text.split(". ")
            for kind in claims(sentence, self._question if note.kind == "note" else "")
        }
        return checked(backend.generate([], self._context + prompt, max_tokens), self._question, noted.__contains__)
