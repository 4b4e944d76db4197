"""The health monitor's side of Redis: who monitors, what it reads of each camera, and what it keeps."""

import json
import socket
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from stillskip.coord import LEASE_LUA, MEMBERSHIP_LUA, Command, Lease, common_key, key, script
from stillskip.fleet.store import ConfigStore
from stillskip.notify.troubles import CameraHealth, Look, Trouble
from stillskip.records import RedisStore, parse_note
from stillskip.records.stores.redis import watchers_of
from stillskip.watch.plan import WatchPlan, WatchRequest

Role = Literal["leader", "successor", "deputy", "none"]
"""A successor leads too, but another has saved the state since it last did."""

CAMERA, SINK = "camera ", "sink "  # how the fields of its hash begin
_LEASE_S, _KEPT_MS = 6.0, 30 * 86400_000

# Keys: the two leases, the state. Arguments: the process, as "ROLE HOST ID", and milliseconds. A worker takes over from
# any other role, since settings that only workers are given may name sinks.
_ELECT = f"""#!lua flags=allow-oom
{LEASE_LUA}
local function word(holder, pattern) return string.match(holder or '', pattern) end
local leader = redis.call('GET', KEYS[1])
if word(ARGV[1], '^%S+') == 'worker' and word(leader, '^%S+') ~= 'worker' then redis.call('DEL', KEYS[1]) end
leader = take_lease(KEYS[1], ARGV[1], ARGV[2])
if not leader then
  release_lease(KEYS[2], ARGV[1])
  return (redis.call('HGET', KEYS[3], 'saver') or ARGV[1]) == ARGV[1] and 'leader' or 'successor'
end
local is_elsewhere = word(leader, ' (%S*) ') ~= word(ARGV[1], ' (%S*) ')
return is_elsewhere and not take_lease(KEYS[2], ARGV[1], ARGV[2]) and 'deputy' or 'none'
"""

# Keys: the leader's lease, the state. Arguments: the process, and the fields that have changed. A full Redis refuses
# it, as it does alerts.
_SAVE = f"""#!lua
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
for name, text in pairs(cjson.decode(ARGV[2])) do
  if text == '' then redis.call('HDEL', KEYS[2], name) else redis.call('HSET', KEYS[2], name, text) end
end
redis.call('HSET', KEYS[2], 'saver', ARGV[1])
redis.call('PEXPIRE', KEYS[2], {_KEPT_MS})
"""

# Keys: the watchers' two, events, lapses, owner, state. Arguments: the last event and lapse that were read, or none.
_LOOK = f"""#!lua flags=no-writes
{MEMBERSHIP_LUA}
local function after(stream, id)
  if id ~= '' then return redis.call('XRANGE', stream, '(' .. id, '+', 'COUNT', 500) end
  local latest, ordered = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 8), {{}}
  for n = #latest, 1, -1 do table.insert(ordered, latest[n]) end
  return ordered
end
local state = redis.call('HMGET', KEYS[6], 'open_ms', 'cursor')
local streams = {{after(KEYS[3], ARGV[1]), after(KEYS[4], ARGV[2])}}
return {{living(KEYS[1], KEYS[2]), streams, redis.call('EXISTS', KEYS[5]), state}}
"""


def _notes(entries: list[Any]) -> list[dict[str, Any]]:
    pairs = ((entry.decode(), dict(zip(fields[::2], fields[1::2], strict=True))) for entry, fields in entries)
    return list(filter(None, map(parse_note, pairs)))


def stored_troubles(fleet: ConfigStore) -> dict[str, list[Trouble]]:
    """Of the stored watches, by camera, as the monitor last saw them."""
    with fleet.connection.use() as client:
        fields = client.hgetall(common_key("health", f"state:{WatchPlan(fleet, WatchRequest()).scope}"))
    cameras = ((name.decode(), text) for name, text in fields.items() if name.startswith(CAMERA.encode()))
    return {name.removeprefix(CAMERA): CameraHealth.parse(text).troubles for name, text in cameras}


class HealthStore:
    """One process's view of the health of one set of watches."""

    def __init__(self, store: RedisStore, scope: str, role: str) -> None:
        self._store, self.scope = store, scope
        self._leader, self._deputy, self._state = (
            common_key("health", f"{part}:{scope}") for part in ("monitor", "deputy", "state")
        )
        holder = f"{role} {socket.gethostname().replace(' ', '-')} {uuid.uuid4().hex}"
        self._lease = Lease(store.connection, self._leader, _LEASE_S, holder)
        self.saved: dict[str, str] = {}

    def elect(self) -> Role:
        keys, arguments = [self._leader, self._deputy, self._state], [self._lease.holder, self._lease.duration_ms]
        return self._store.connection.run(_ELECT, keys, arguments).decode()

    def resign(self) -> None:
        self._lease.release()

    def load(self) -> None:
        with self._store.connection.use() as client:
            self.saved = {name.decode(): text.decode() for name, text in client.hgetall(self._state).items()}

    def save(self, fields: Mapping[str, str]) -> None:
        """Empty text deletes one."""
        changed = {name: text for name, text in fields.items() if text != self.saved.get(name, "")}
        self._store.connection.run(_SAVE, [self._leader, self._state], [self._lease.holder, json.dumps(changed)])
        self.saved = {name: text for name, text in (self.saved | changed).items() if text}

    def look(self, healths: Mapping[str, CameraHealth], zones: Mapping[str, Sequence[str]]) -> dict[str, Look]:
        """Both are by camera. One whose node of a Cluster fails is left out, and the failure raised if all do."""

        def command(source: str) -> Command:
            keys = [*watchers_of(source), *(key(source, part) for part in ("events", "lapses", "owner", "state"))]
            health = healths.get(source)
            return script(_LOOK, keys, [health.event, health.lapse] if health else ["", ""])

        errors: list[Exception] = []
        replies = self._store.ask_each(
            [*healths, *(name for own in zones.values() for name in own)], command, errors.append
        )
        if errors and not replies:
            raise errors[0]
        looks = {}
        for camera in (name for name in healths if all(each in replies for each in (name, *zones[name]))):
            _, (events, lapses), leased, (open_ms, cursor) = replies[camera]
            workers = [json.loads(entry) for name in (camera, *zones[camera]) for _, entry in replies[name][0]]
            looks[camera] = Look(
                bool(leased), open_ms == b"", (cursor or b"").decode(), _notes(events), _notes(lapses), workers
            )
        return looks
