"""`stillskip eval`: plays labelled clips and stills through the daemon and the watches, and counts what was right."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stillskip.bench.labels import Labelled, LabelledClip, LabelledStill, Labels, Times, label_of
from stillskip.bench.player import Player, Result
from stillskip.config import Config, Settings, Watch
from stillskip.llm import readings
from stillskip.llm.backends import Backends
from stillskip.llm.understanding import Interpreter
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.records import AlertEvent, Record
from stillskip.runtime import log
from stillskip.watch.alert_state import AlertState, watch_id
from stillskip.watch.items import Outcome
from stillskip.watch.scores.criteria import criteria_of, stream_of
from stillskip.watch.scores.scorer import WatchScorer
from stillskip.watch.steps import StepBuilder, TokenFrame
from stillskip.watch.tracker import Tracker, track

Figures = dict[str, Any]
_SIZES = {"under a tenth": 0.1, "a tenth to a quarter": 0.25, "a quarter or more": math.inf}  # of the picture's height


@dataclass
class Tally:
    """A count of events found, false alarms and delays."""

    events: int = 0  # or stills whose answer is yes
    found: int = 0
    false_alarms: int = 0
    delays_s: list[float] = field(default_factory=list)  # of the events that were found
    empty_pairs: int = 0  # of a watch and a clip in which its answer is no throughout, or a still
    empty_pairs_raised: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def figures(self) -> Figures:
        median = round(statistics.median(self.delays_s), 2) if self.delays_s else None
        counts = {name: value for name, value in vars(self).items() if name != "delays_s"}
        return counts | {"median_delay_s": median}


def tally(alerts: Sequence[AlertEvent], events: Sequence[Times], unsure: Sequence[Times], tolerance_s: float) -> Tally:
    """An event is found if an incident is open in it. A raise is false if it lies in no event and no unsure time."""
    times = [alert["pts"] for alert in alerts]
    incidents = list(zip(times[::2], [*times[1::2], math.inf], strict=False))
    delays = []
    for first, last in events:
        raises = [raised for raised, cleared in incidents if raised <= last + tolerance_s and cleared > first]
        delays += [max(0.0, raises[0] - first)] if raises else []
    allowed = [(first - tolerance_s, last + tolerance_s) for first, last in (*events, *unsure)]
    false = sum(not any(first <= raised <= last for first, last in allowed) for raised, _ in incidents)
    return Tally(len(events), len(delays), false, delays, int(not allowed), int(not allowed and false > 0))


def resolved(records: Sequence[Record]) -> dict[Record, Record]:
    """What `Reader.resolve` would give for each. A still record repeats the latest one with rows."""
    bases: dict[Record, Record] = {}
    for record in records:
        if not record.still:
            base = record
        bases[record] = base
    return bases


def scorer_for(settings: Settings, watches: Sequence[Watch] = ()) -> WatchScorer:
    """One that understands questions, and has been taught nothing. `watches` are those that an `all` may name."""
    interpreter = Interpreter(settings.question_model)
    return WatchScorer(lambda watch: criteria_of(interpreter, watch, watches))


def watched(backends: Backends, records: Sequence[Record], watches: dict[str, Watch], scorer: WatchScorer) -> Outcome:
    """As a replay would, of records that were never stored."""
    stored = [replace(record, id=f"{number + 1}-0") for number, record in enumerate(records)]
    steps = StepBuilder(resolved(stored).__getitem__)

    def read(pictures: Sequence[TokenFrame], questions: Sequence[readings.Question]) -> None:
        for picture in pictures:
            picture.readings = readings.read(backends.for_record(picture.record), picture.frame(), questions)

    states, whole = {identity: AlertState() for identity in watches}, Outcome()
    tracker = Tracker("eval", watches, states, read, scorer=scorer)
    for outcome in track(tracker, (step for record in stored for step in steps.of_record(record))):
        whole.alerts += outcome.alerts
        whole.spans += outcome.spans
    return whole


class Evaluation:
    """One run over a labels file, with its totals."""

    def __init__(self, labels: Labels, config: Config) -> None:
        self._labels, self._settings, self._backends = labels, config.settings, Backends(config.settings)
        self._scorer = scorer_for(config.settings, labels.watches)
        self._by_watch, self._by_size = {watch: Tally() for watch in labels.watches}, defaultdict[str, Tally](Tally)

    def _outcomes(self, labelled: Labelled, result: Result, watches: Sequence[Watch]) -> dict[Watch, Outcome]:
        outcomes: dict[Watch, Outcome] = {}
        for zone in dict.fromkeys(each.zone for each in watches if each.zone in (None, *labelled.zones)):
            own = {watch_id(each): each for each in watches if each.zone == zone}
            outcome = watched(self._backends, result.zones[zone] if zone else result.records, own, self._scorer)
            outcomes |= dict.fromkeys(own.values(), outcome)
        return outcomes

    def _count(self, labelled: Labelled, watch: Watch, counted: Tally) -> Figures:
        self._by_watch[watch] += counted
        if counted.events and (height := labelled.heights.get(label_of(watch))):
            size = next(name for name, below in _SIZES.items() if height < below)
            self._by_size[size] += Tally(counted.events, counted.found, delays_s=counted.delays_s)
        return {"watch": label_of(watch), "question": watch.question} | counted.figures()

    def _of_clip(self, clip: LabelledClip, result: Result) -> Iterator[Figures]:
        for watch, outcome in self._outcomes(clip, result, self._labels.watches).items():
            name, alerts = label_of(watch), [each for each in outcome.alerts if each["watch"] == watch_id(watch)]
            counted = tally(alerts, clip.events.get(name, ()), clip.unsure.get(name, ()), self._labels.tolerance_s)
            raised_at = {"raised_at": [alert["pts"] for alert in alerts[::2]]}
            yield {"type": "clip", "clip": str(clip.file)} | self._count(clip, watch, counted) | raised_at

    def _of_still(self, still: LabelledStill, result: Result) -> Iterator[Figures]:
        """By its score, since nothing can last in a still."""
        asked = [watch for watch in self._labels.watches if label_of(watch) in still.answers]
        for watch, outcome in self._outcomes(still, result, asked).items():
            score = next(float(span.reading) for stream, span in outcome.spans if stream == stream_of(watch))
            is_yes, raised = still.answers[label_of(watch)], int(score >= watch.raises_at)
            counted = Tally(1, raised) if is_yes else Tally(0, 0, raised, [], 1, raised)
            yield {"type": "still", "still": str(still.file), "score": score} | self._count(still, watch, counted)

    def run(self) -> Iterator[Figures]:
        criteria = {watch: self._scorer.criteria(watch) for watch in self._labels.watches}
        for watch, own in ((watch, own) for watch, own in criteria.items() if own.problem):
            log.warning(f"{own.problem}. It is asked as it is written", question=watch.question)
        with Player(self._settings, load_request(self._settings)) as player:
            for clip, camera in self._labels.clips:
                yield from self._of_clip(clip, player.play(camera))
            for still, camera in self._labels.stills:
                yield from self._of_still(still, player.play(camera))
        for watch, total in self._by_watch.items():
            about = {"watch": label_of(watch), "question": watch.question, "looks_for": criteria[watch].topic.looks_for}
            yield {"type": "watch"} | about | total.figures()
        for size in (each for each in _SIZES if each in self._by_size):
            yield {"type": "size", "size": size} | self._by_size[size].figures()
        yield {"type": "total"} | sum(self._by_watch.values(), Tally()).figures()
