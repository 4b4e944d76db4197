"""Lets many workers share one camera, and still take its clips in order and act exactly once.

Any worker may do a clip's slow part. It files the result and acknowledges the clip in one step. Results
older than every unfinished clip are then folded into a small state, by whoever gets there first: the new
state and the notes that it leads to are written together, and only if the old state is still the one read.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stillskip.records.connection import Connection
from stillskip.records.keys import key, parse_id

ALERTS_KEPT = 10_000

# Keys: clips, results. Arguments: group, id, result.
_FILE = """
if redis.call('XACK', KEYS[1], ARGV[1], ARGV[2]) == 1 then redis.call('HSET', KEYS[2], ARGV[2], ARGV[3]) end
"""

# Keys: clips, results, states. Arguments: group, then state names.
_READ = """
local oldest = redis.call('XPENDING', KEYS[1], ARGV[1])[2]
return {oldest or '', redis.call('HGETALL', KEYS[2]), redis.call('HMGET', KEYS[3], unpack(ARGV, 2))}
"""

# Keys: results, states, the notes' stream, the keys of recent notes. Argument: a JSON map. Returns the new notes' keys.
_COMMIT = f"""#!lua
local commit, written = cjson.decode(ARGV[1]), {{}}
for _, state in ipairs(commit.states) do
  if (redis.call('HGET', KEYS[2], state[1]) or '') ~= state[2] then return written end
end
for _, id in ipairs(commit.ids) do
  if redis.call('HEXISTS', KEYS[1], id) == 0 then return written end
end
for _, state in ipairs(commit.states) do redis.call('HSET', KEYS[2], state[1], state[3]) end
for _, id in ipairs(commit.ids) do redis.call('HDEL', KEYS[1], id) end
for _, note in ipairs(commit.notes) do
  if redis.call('ZADD', KEYS[4], 'NX', commit.now, note[1]) == 1 then
    redis.call('XADD', KEYS[3], commit.trim[1], '~', commit.trim[2], '*', 'type', note[2], 'data', note[3])
    table.insert(written, note[1])
  end
end
redis.call('ZREMRANGEBYRANK', KEYS[4], 0, -{ALERTS_KEPT})
return written
"""

Note = dict[str, Any]
"""Has a `type`, and a `key` that is the same whenever the same thing is noted."""

Fold = Callable[[dict[str, Any], list[tuple[str, Any]]], list[Note]]
"""Updates the states in place from results in stream order, and returns the notes to write."""


@dataclass
class Ledger:
    connection: Connection
    group: str
    stream: str = "alerts"
    max_age_s: float | None = None  # of the notes, which are otherwise bounded in number
    _results: str = field(init=False)

    def __post_init__(self) -> None:
        self._results = f"results:{self.group}"

    def file(self, camera: str, entry: str, result: Any) -> None:
        self.connection.run(
            _FILE, [key(camera, "clips"), key(camera, self._results)], [self.group, entry, json.dumps(result)]
        )

    def advance(self, camera: str, names: Sequence[str], fold: Fold) -> list[Note]:
        """Returns the notes that this call wrote."""
        clips, results, states, stream, noted = (
            key(camera, part) for part in ("clips", self._results, "states", self.stream, "noted")
        )
        oldest, filed, stored = self.connection.run(_READ, [clips, results, states], [self.group, *names])
        ready = sorted(
            (
                (entry.decode(), json.loads(result))
                for entry, result in zip(filed[::2], filed[1::2], strict=True)
                if not oldest or parse_id(entry) < parse_id(oldest)
            ),
            key=lambda pair: parse_id(pair[0]),
        )
        before = {name: (text or b"").decode() for name, text in zip(names, stored, strict=True)}
        values = {name: json.loads(text or "{}") for name, text in before.items()}
        notes = fold(values, ready)
        if not ready and not notes:
            return []
        now_ms = time.time_ns() // 10**6
        commit = {
            "states": [[name, before[name], json.dumps(values[name])] for name in names],
            "ids": [entry for entry, _ in ready],
            "notes": [[note["key"], note["type"], json.dumps(note)] for note in notes],
            "trim": ["MINID", str(max(0, now_ms - int(self.max_age_s * 1000)))]
            if self.max_age_s
            else ["MAXLEN", str(ALERTS_KEPT)],
            "now": str(now_ms),
        }
        written = {
            each.decode()
            for each in self.connection.run(_COMMIT, [results, states, stream, noted], [json.dumps(commit)])
        }
        return [note for note in notes if note["key"] in written]


def note_for_operator(connection: Connection, camera: str, kind: str, **data: Any) -> None:
    """Puts a note for the operator on the alerts stream."""
    note = {"type": kind, "camera": camera, "time_ns": time.time_ns(), **data}
    with connection.use() as client:
        client.xadd(key(camera, "alerts"), {"type": kind, "data": json.dumps(note)}, maxlen=ALERTS_KEPT)
