"""Standing questions as a worker's task."""

from collections.abc import Callable, Sequence
from typing import Any

from blake3 import blake3

from stillskip.config import Watch
from stillskip.records.keys import parse_id
from stillskip.records.record import Record
from stillskip.watch.alerting import observe
from stillskip.watch.ledger import Ledger, Note
from stillskip.watch.scoring import Scorer


def digest(*parts: object) -> str:
    return blake3(repr(parts).encode()).hexdigest(16)


class Watcher:
    def __init__(
        self,
        ledger: Ledger,
        scorer: Scorer,
        cameras: Callable[[], list[str]],
        watches: Callable[[str], Sequence[Watch]],
        replay: bool,
    ) -> None:
        self.ledger, self._scorer, self.cameras, self._watches = ledger, scorer, cameras, watches
        # A live state belongs to its question, so it outlasts a change to the others. A replay starts its own.
        self._prefix = ledger.group if replay else "watch"

    def _state_name(self, watch: Watch) -> str:
        return f"{self._prefix}:{digest(watch.question, watch.threshold)}"

    def states(self, camera: str) -> Sequence[str]:
        return [self._state_name(watch) for watch in self._watches(camera)]

    def work(self, record: Record) -> dict[str, Any]:
        questions = [watch.question for watch in self._watches(record.camera)]
        steps = self._scorer.score(record, questions)
        scores = {question: [step[n] for step in steps] for n, question in enumerate(questions)}
        return {"pts": record.pts, "time_ns": record.time_ns, "scores": scores}

    def fold(self, camera: str, states: dict[str, Any], results: list[tuple[str, Any]], last: bool) -> list[Note]:
        notes = []
        for entry, result in results:
            for watch in self._watches(camera):
                state = states[self._state_name(watch)]
                if parse_id(entry) <= parse_id(state.get("entry", "0")) or watch.question not in result["scores"]:
                    continue  # another group that asks the same question got here first
                state["entry"] = entry
                for score, pts, time_ns in zip(
                    result["scores"][watch.question], result["pts"], result["time_ns"], strict=True
                ):
                    if kind := observe(state, watch, score, time_ns):
                        note = {"type": kind, "camera": camera, "question": watch.question, "score": round(score, 4)}
                        note |= {
                            "pts": pts,
                            "time_ns": time_ns,
                            "entry": entry,
                            "watch": digest(watch.question, watch.threshold),
                        }
                        notes.append(note | {"key": digest(camera, watch.question, watch.threshold, kind, time_ns)})
        return sorted(notes, key=lambda note: note["time_ns"])
