"""Writes a camera's new states, and the notes and spans that they lead to, in one step: so each is written once.

The step is refused if a state is no longer the one that was read, which means that another worker has taken over.
"""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from stillskip.coord import Connection, key
from stillskip.records import AlertEvent, Caption, Span
from stillskip.records.coverage.watches import Lapse
from stillskip.records.scores import SPANS_KEPT
from stillskip.runtime.clock import WALL_CLOCK
from stillskip.watch import metrics
from stillskip.watch.notices import ALERTS_KEPT

# Keys: states, the keys of recent notes, the notes' stream, then streams of scores or lapses. Argument: a JSON map.
# Returns the new notes' keys, or nothing if it is refused.
_COMMIT = f"""#!lua
local commit, written = cjson.decode(ARGV[1]), {{}}
for name, text in pairs(commit.expected) do
  if (redis.call('HGET', KEYS[1], name) or '') ~= text then return false end
end
for name, text in pairs(commit.states) do
  if text == '' then redis.call('HDEL', KEYS[1], name) else redis.call('HSET', KEYS[1], name, text) end
end
for _, note in ipairs(commit.notes) do
  if not redis.call('ZSCORE', KEYS[2], note.key) and redis.call('ZADD', KEYS[2], commit.now, note.mark) == 1 then
    redis.call('XADD', KEYS[3], commit.trim[1], '~', commit.trim[2], '*', 'type', note.type, 'data', note.data)
    table.insert(written, note.key)
  end
end
redis.call('ZREMRANGEBYRANK', KEYS[2], 0, -{ALERTS_KEPT})
for _, span in ipairs(commit.spans) do
  local stream = KEYS[3 + span[1]]
  redis.call('XADD', stream, 'MAXLEN', '~', {SPANS_KEPT}, '*', 'type', 'span', 'data', span[2])
  redis.call('XTRIM', stream, 'MINID', '~', commit.oldest)
  redis.call('PEXPIRE', stream, commit.age)
end
return written
"""


Written = TypeVar("Written", AlertEvent, Caption)


def _as_argument(note: AlertEvent | Caption) -> dict[str, str]:
    mark = f"replay {note['key']}" if note.get("replay") else note["key"]
    return {"key": note["key"], "mark": mark, "type": note["type"], "data": json.dumps(note)}


class TakenOver(Exception):
    """Another worker has changed a state."""


class AlertStateStore:
    """One camera's alert states in Redis, written by compare-and-set together with their alerts."""

    def __init__(self, connection: Connection, camera: str, history_age_s: float, stream: str = "alerts") -> None:
        self._connection, self._camera, self._stream = connection, camera, stream
        self._age_ms = int(history_age_s * 1000)
        self._expected: dict[str, str] = {}

    def load(self, names: Sequence[str]) -> dict[str, str]:
        """Empty text for a state that is not there. From now on a commit depends on these."""
        with self._connection.use() as client:
            stored = client.hmget(key(self._camera, "states"), names)
        self._expected = {name: (text or b"").decode() for name, text in zip(names, stored, strict=True)}
        return dict(self._expected)

    def expect(self, states: Mapping[str, str], names: Iterable[str]) -> None:
        """As `load`, for those among states that the caller has read."""
        self._expected = {name: states.get(name, "") for name in names}

    def commit(
        self, states: Mapping[str, str], notes: Sequence[Written] = (), spans: Sequence[tuple[str, Span | Lapse]] = ()
    ) -> list[Written]:
        """Returns the notes that had not been written before. A replay's do not keep a live worker from its own."""
        now_ms = time.time_ns() // 10**6
        streams: list[str] = list(dict.fromkeys(stream for stream, _ in spans))
        oldest = str(max(0, WALL_CLOCK.cutoff_ns(self._age_ms / 1000) // 10**6))
        commit = {
            "expected": self._expected,
            "states": states,
            "notes": list(map(_as_argument, notes)),
            "spans": [[1 + streams.index(stream), span.dump()] for stream, span in spans],
            "trim": ["MAXLEN", str(ALERTS_KEPT)] if self._stream == "alerts" else ["MINID", oldest],
            "now": str(now_ms),
            "oldest": oldest,
            "age": str(self._age_ms),
        }
        keys = [key(self._camera, part) for part in ("states", "noted", self._stream, *streams)]
        if (written := self._connection.run(_COMMIT, keys, [json.dumps(commit)])) is None:
            raise TakenOver
        self._expected = {name: states.get(name, text) for name, text in self._expected.items()}
        new = [note for note in notes if note["key"].encode() in written]
        for note in new:
            metrics.NOTES.labels(self._camera, note["type"]).inc()
        return new
