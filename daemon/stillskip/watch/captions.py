"""History: one line of text per active period, kept long after the embeddings have expired."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from stillskip.errors import RecordError, RequestRefused
from stillskip.llm.backend import Backends
from stillskip.records import Reader
from stillskip.records.frames import activity
from stillskip.records.record import Record
from stillskip.records.redis_store import RedisStore
from stillskip.units import NS
from stillskip.watch.ledger import Ledger, Note

STREAM = "captions"
QUESTION = "Describe in one sentence what happens."
_LONGEST_S = 120  # endless activity still gets a line this often
_SILENCE_S = 60  # a period whose camera went away ends after this


class Captioner:
    def __init__(
        self,
        reader: Reader,
        store: RedisStore,
        backends: Backends,
        cameras: Callable[[], list[str]],
        replay: bool,
        max_age_s: float,
    ) -> None:
        self._reader, self._backends, self.cameras = reader, backends, cameras
        self.ledger = Ledger(store.connection, "captions-replay" if replay else "captions", STREAM, max_age_s)

    def states(self, camera: str) -> Sequence[str]:
        return [self.ledger.group]

    def work(self, record: Record) -> dict[str, Any]:
        return {
            "since_ns": record.time_ns[0],
            "until_ns": record.time_ns[-1],
            "epoch": record.epoch,
            "score": activity(record),
        }

    def fold(self, camera: str, states: dict[str, Any], results: list[tuple[str, Any]], last: bool) -> list[Note]:
        period, ended = states[self.ledger.group], []
        for entry, clip in results:
            if period and (
                not clip["score"]
                or clip["epoch"] != period["epoch"]
                or clip["until_ns"] - period["since_ns"] > _LONGEST_S * NS
            ):
                ended.append(period)
                period = {}
            if clip["score"]:
                best = clip | {"entry": entry} if clip["score"] > period.get("score", 0) else period
                period = best | {
                    "since_ns": period.get("since_ns", clip["since_ns"]),
                    "until_ns": clip["until_ns"],
                    "seen_s": time.time(),
                }
        if period and (last or time.time() - period["seen_s"] > _SILENCE_S):
            ended.append(period)
            period = {}
        states[self.ledger.group] = period
        return [self._caption(camera, each) for each in ended]

    def _caption(self, camera: str, period: dict[str, Any]) -> Note:
        """Of the period's busiest clip."""
        note = {
            "type": "caption",
            "key": f"caption {period['since_ns']}",
            "camera": camera,
            "time_ns": period["since_ns"],
        }
        note |= {"since_ns": period["since_ns"], "until_ns": period["until_ns"]}
        try:
            if (record := self._reader.get(camera, period["entry"])) is None:
                raise RecordError("its clips expired first")
            text = "".join(self._backends.for_record(record).generate([record], QUESTION, 48))
        except (RecordError, RequestRefused) as error:
            return note | {"text": f"Activity that could not be described: {error}"}
        return note | {"text": " ".join(text.split()), "model": record.model, "revision": record.meta["revision"]}
