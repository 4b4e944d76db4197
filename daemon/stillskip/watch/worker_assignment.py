"""Which worker does what. Each signs up for its cameras' tasks every few seconds, and all draw the same conclusion.

A task goes to the worker, among those signed up for it, with the highest hash of its name and the camera's. So a
camera's tasks stay together, a new watch has an owner from its first moment, and a worker that comes or goes moves only
its own share. Two may briefly think that they own a task: the ledger lets only one of them act.
"""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from stillskip.coord.connection import script
from stillskip.coord.keys import key
from stillskip.fleet.placement.peers import rank
from stillskip.records.stores.redis import RedisStore

log = structlog.get_logger()

# Keys: watchers. Arguments: worker, its entry (none to leave), milliseconds. Returns the time, and the live entries.
# The field `positions` is no entry: it is written anew each time, for the lag metric.
_SIGN = """#!lua flags=allow-oom
local time = redis.call('TIME')
local now, live = time[1] * 1000 + math.floor(time[2] / 1000), {}
if ARGV[2] == '' then
  redis.call('HDEL', KEYS[1], ARGV[1])
else
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f %s', now + ARGV[3], ARGV[2]))
  if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
end
local entries = redis.call('HGETALL', KEYS[1])
for n = 1, #entries, 2 do
  local ends, entry = string.match(entries[n + 1], '^(%d+) (.*)$')
  if not ends or tonumber(ends) < now then
    redis.call('HDEL', KEYS[1], entries[n])
  else
    table.insert(live, {entries[n], entry})
  end
end
local positions = {}
for n, worker in ipairs(live) do positions[n] = cjson.decode(worker[2]).groups end
if #live > 0 then redis.call('HSET', KEYS[1], 'positions', cjson.encode(positions)) end
return {now, live}
"""


@dataclass(frozen=True)
class Share:
    """Of one camera."""

    owned: frozenset[str] = frozenset()
    shared: frozenset[str] = frozenset()  # the tasks that others have signed up for
    since_ms: dict[str, int] = field(default_factory=dict)  # per task: from when some worker always had
    now_ms: int = 0  # by Redis's clock


class Roster:
    def __init__(self, store: RedisStore, reclaim_after_s: float, name: str) -> None:
        self._store, self._ms = store, int(reclaim_after_s * 1000)
        self._name = name
        self.shares: dict[str, Share] = {}
        self.positions: dict[str, dict[str, str]] = {}  # per camera and group: the last record done, for the lag metric
        self.answered = True  # the last time, for every camera
        self._lock = threading.Lock()

    def share(self, camera: str) -> Share:
        return self.shares.get(camera, Share())

    def _entry(self, camera: str, tasks: frozenset[str]) -> str:
        if not tasks:
            return ""
        since_ms = self.share(camera).since_ms
        entry = {"tasks": {task: since_ms.get(task) for task in tasks}, "groups": dict(self.positions.get(camera, {}))}
        return json.dumps(entry)

    def _conclude(self, camera: str, tasks: frozenset[str], now_ms: int, entries: list[list[bytes]]) -> Share:
        signed = {name.decode(): json.loads(entry)["tasks"] for name, entry in entries}
        ranked = sorted(signed, key=lambda name: rank(name, camera), reverse=True)
        workers = {task: [name for name in ranked if task in signed[name]] for task in tasks}
        return Share(
            frozenset(task for task, names in workers.items() if names[:1] == [self._name]),
            frozenset(task for name, own in signed.items() if name != self._name for task in own),
            {task: min(signed[name][task] or now_ms for name in names) for task, names in workers.items()},
            now_ms,
        )

    def sign(self, tasks: Mapping[str, frozenset[str]]) -> None:
        """By camera. It leaves those that are no longer named. Where Redis does not answer, all stays as it was."""
        with self._lock:
            wanted = dict.fromkeys(self.shares, frozenset[str]()) | dict(tasks)
            errors: list[Exception] = []
            replies = self._store.ask_each(
                list(wanted),
                lambda camera: script(
                    _SIGN, [key(camera, "watchers")], [self._name, self._entry(camera, wanted[camera]), self._ms]
                ),
                errors.append,
            )
            if errors and self.answered:
                log.error("cannot sign up for cameras; trying again", cameras=len(errors), error=str(errors[0]))
            self.answered = not errors
            shares = self.shares | {name: self._conclude(name, wanted[name], *reply) for name, reply in replies.items()}
            self.shares = {camera: share for camera, share in shares.items() if camera in tasks}
