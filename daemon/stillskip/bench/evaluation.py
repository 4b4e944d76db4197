"""`stillskip eval`: plays labelled clips through the daemon's processes and the watches, and counts what was right."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stillskip.bench.labels import Labels, Times, label_of
from stillskip.bench.player import Player
from stillskip.config import Config, Watch
from stillskip.llm import scoring
from stillskip.llm.backends import Backends
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.records import AlertEvent, Record
from stillskip.watch.alert_state import AlertState, watch_id
from stillskip.watch.items import Outcome
from stillskip.watch.steps import StepBuilder, TokenFrame
from stillskip.watch.tracker import Tracker, track


@dataclass
class Tally:
    """A count of events found, false alarms and delays."""

    events: int = 0
    false_alarms: int = 0
    delays_s: list[float] = field(default_factory=list)  # of the events that were found
    empty_pairs: int = 0  # of a watch and a clip in which its answer is no throughout
    empty_pairs_raised: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def figures(self) -> dict[str, Any]:
        median = round(statistics.median(self.delays_s), 2) if self.delays_s else None
        counts = {name: value for name, value in vars(self).items() if name != "delays_s"}
        return counts | {"found": len(self.delays_s), "median_delay_s": median}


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
    return Tally(len(events), false, delays, int(not allowed), int(not allowed and false > 0))


def resolved(records: Sequence[Record]) -> dict[Record, Record]:
    """What `Reader.resolve` would give for each. A still record repeats the latest one with rows."""
    bases: dict[Record, Record] = {}
    for record in records:
        if not record.still:
            base = record
        bases[record] = base
    return bases


def watched(backends: Backends, records: Sequence[Record], watches: dict[str, Watch]) -> Outcome:
    """As a replay would, of records that were never stored."""
    stored = [replace(record, id=f"{number + 1}-0") for number, record in enumerate(records)]
    steps = StepBuilder(resolved(stored).__getitem__)

    def read(pictures: Sequence[TokenFrame], questions: Sequence[scoring.Question]) -> None:
        for picture in pictures:
            picture.readings = scoring.read(backends.for_record(picture.record), picture.frame(), questions)

    tracker, whole = Tracker("eval", watches, {identity: AlertState() for identity in watches}, read), Outcome()
    for outcome in track(tracker, (step for record in stored for step in steps.of_record(record))):
        whole.alerts += outcome.alerts
        whole.spans += outcome.spans
    return whole


def evaluated(labels: Labels, config: Config) -> Iterator[dict[str, Any]]:
    backends, totals = Backends(config.settings), {watch: Tally() for watch in labels.watches}
    with Player(config.settings, load_request(config.settings)) as player:
        for clip, camera in labels.clips:
            result = player.play(camera)
            for zone in dict.fromkeys(each.zone for each in labels.watches if each.zone in (None, *camera.zones)):
                watches = {watch_id(each): each for each in labels.watches if each.zone == zone}
                notes = watched(backends, result.zones[zone] if zone else result.records, watches).alerts
                for identity, watch in watches.items():
                    name, own = label_of(watch), [note for note in notes if note["watch"] == identity]
                    counted = tally(own, clip.events.get(name, ()), clip.unsure.get(name, ()), labels.tolerance_s)
                    totals[watch] += counted
                    about = {"type": "clip", "clip": str(clip.file), "watch": name, "question": watch.question}
                    yield about | counted.figures() | {"raised_at": [alert["pts"] for alert in own[::2]]}
    for watch, total in totals.items():
        yield {"type": "watch", "watch": label_of(watch), "question": watch.question} | total.figures()
    yield {"type": "total"} | sum(totals.values(), Tally()).figures()
