"""Who is in a fleet, and the plan, as Redis has them. A heartbeat costs the same however large the fleet is.

The plan only says who should run a camera. It is the camera's own lease that lets one member alone publish it.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from stillskip.coord import LEASE_LUA, MEMBERSHIP_LUA, Connection, fleet_key
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.planner import Plan
from stillskip.stored_json import StoredJson

BEING_PLACED = "it is being placed"
Role = Literal["daemon", "worker", "archiver"]

HEARTBEAT_S = 0.5
_ALIVE_MS = 8000  # less than a lease, so that a successor is connected by the time that it ends
_SILENCE_MS = 3000
_SETTLE_MS = 1500  # after Redis lost the plan, for members to say what they have
_PLANNING_MS = 5000

# Keys: members, deadlines, state, plan, turn, figures.
_COMMON = f"""#!lua flags=allow-oom
{MEMBERSHIP_LUA}{LEASE_LUA}
local members, deadlines, state, plan = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local token = clock[1] .. '.' .. clock[2]
"""

# Arguments: the member, its entry, the cameras that it runs, and its statistics.
# Returns the tokens of the members and of the plan, what the plan was made for, and a digest of the member's entry.
_HEARTBEAT = f"""{_COMMON}
local last = tonumber(redis.call('HGET', state, 'beat'))
if not last then redis.call('HSET', state, 'since', whole(now_ms)) end
if last and now_ms - last > {_SILENCE_MS} then
  -- Nobody was heard, so it may be Redis that was away.
  for _, name in ipairs(redis.call('ZRANGE', deadlines, 0, -1)) do
    redis.call('ZADD', deadlines, whole(now_ms + {_ALIVE_MS}), name)
  end
end
redis.call('HSET', state, 'beat', whole(now_ms))
if ARGV[3] ~= '' and redis.call('HEXISTS', state, 'plan') == 0 then redis.call('HSET', plan, ARGV[1], ARGV[3]) end
if ARGV[4] ~= '' then redis.call('HSET', KEYS[6], ARGV[1], ARGV[4]) end
local changed, gone = heartbeat(members, deadlines, ARGV[1], ARGV[2], {_ALIVE_MS})
for _, name in ipairs(gone) do redis.call('HDEL', KEYS[6], name) end
if changed then redis.call('HSET', state, 'members', token) end
local tokens = redis.call('HMGET', state, 'members', 'plan', 'made_for')
local known = redis.call('HGET', members, ARGV[1])
return {{tokens[1] or '', tokens[2] or '', tokens[3] or '', known and redis.sha1hex(known) or ''}}
"""

# Argument: the member. Returns nothing, or the tokens, the members and the plan.
_BEGIN_PLANNING = f"""{_COMMON}
local tokens = redis.call('HMGET', state, 'members', 'plan', 'since')
if not tokens[2] and now_ms - (tonumber(tokens[3]) or now_ms) < {_SETTLE_MS} then return false end
if take_lease(KEYS[5], ARGV[1], {_PLANNING_MS}) then return false end
return {{tokens[1] or '', tokens[2] or '', redis.call('HGETALL', members), redis.call('HGETALL', plan)}}
"""

# Arguments: the member, the token of the plan that it read, what the new one is for, and the shares that differ.
_PLAN = f"""{_COMMON}
release_lease(KEYS[5], ARGV[1])
if (redis.call('HGET', state, 'plan') or '') ~= ARGV[2] then return end
local shares = cjson.decode(ARGV[4])
for name, share in pairs(shares) do
  if share == '[]' then redis.call('HDEL', plan, name) else redis.call('HSET', plan, name, share) end
end
if next(shares) or ARGV[2] == '' then redis.call('HSET', state, 'plan', token) end
redis.call('HSET', state, 'made_for', ARGV[3])
"""

_LOOK = f"""#!lua flags=no-writes
{MEMBERSHIP_LUA}
local tokens = redis.call('HMGET', KEYS[3], 'members', 'plan')
local token = (tokens[1] or '') .. ' ' .. (tokens[2] or '')
local dead = redis.call('ZRANGE', KEYS[2], '-inf', whole(now_ms), 'BYSCORE')
if token == ARGV[1] then return {{token, dead}} end
return {{token, dead, redis.call('HGETALL', KEYS[1]), redis.call('HGETALL', KEYS[4])}}
"""


@dataclass(frozen=True)
class Member(StoredJson):
    """What a process says of itself."""

    role: Role
    host: str
    public_key: str = ""  # for calls to it
    capacity: int = 0
    leaving: bool = False
    pooled: bool = False  # a worker or archiver that shares the cameras with the others of its role
    model: str | None = None
    device: str | None = None
    problem: str | None = None
    unfit: dict[str, str] = field(default_factory=dict)  # by camera, why it cannot run that
    full_minutes: int = 0  # for which it has been full. Each new value has the cameras shared out again


@dataclass(frozen=True)
class Measured(StoredJson):
    """A daemon's statistics, as in `Capacity`."""

    loads: dict[str, float] = field(default_factory=dict)
    cell_s: float | None = None


@dataclass(frozen=True)
class HeartbeatReply:
    """What Redis answers to a heartbeat. A token changes whenever the thing that it stands for does."""

    members_token: str = ""
    plan_token: str = ""  # empty if there is no plan
    made_for: str = ""
    own_digest: str = ""  # of what Redis has of this member


@dataclass(frozen=True)
class FleetLayout:
    """The fleet's members, and the plan of which daemon runs which camera."""

    members: dict[str, Member] = field(default_factory=dict)
    plan: Plan = field(default_factory=dict)

    @classmethod
    def parse(cls, members: list[bytes], plan: list[bytes]) -> "FleetLayout":
        return cls(
            {name.decode(): Member.parse(text) for name, text in zip(members[::2], members[1::2], strict=True)},
            {name.decode(): json.loads(text) for name, text in zip(plan[::2], plan[1::2], strict=True)},
        )

    @cached_property
    def owners(self) -> dict[str, str]:
        """By camera."""
        return {camera: member for member, share in self.plan.items() if member in self.members for camera in share}

    def why_unplaced(self, camera: str) -> str:
        daemons = [member for member in self.members.values() if member.role == "daemon" and not member.leaving]
        if reason := next((member.unfit[camera] for member in daemons if camera in member.unfit), None):
            return f"no member can run it: {reason}"
        if not daemons:
            return "no daemon of the fleet is running"
        full = len(self.owners) >= sum(member.capacity for member in daemons)
        return "every member is at its capacity" if full else BEING_PLACED


@dataclass(frozen=True)
class PlanningInput:
    """What the next plan is made from."""

    members_token: str
    plan_token: str
    layout: FleetLayout


class Members:
    """The fleet's membership and its plan, in Redis."""

    def __init__(self, connection: Connection, fleet: str) -> None:
        self._connection = connection
        self._keys = [fleet_key(fleet, part) for part in ("members", "deadlines", "state", "plan", "turn", "figures")]
        self._looked = "?", FleetLayout()
        self.last_heartbeat = HeartbeatReply()

    def heartbeat(
        self, name: str, member: Member, running: Sequence[str] = (), stats: dict[str, Any] | None = None
    ) -> None:
        """For one member. Its entry, and the cameras that it runs, are sent only when Redis lacks that entry."""
        entry = member.dump()
        digest, stats_text = hashlib.sha1(entry.encode()).hexdigest(), "" if stats is None else json.dumps(stats)
        if digest == self.last_heartbeat.own_digest:
            self._send_heartbeat(name, "=", "", stats_text)
        if digest != self.last_heartbeat.own_digest:
            self._send_heartbeat(name, entry, json.dumps(running) if running else "", stats_text)

    def _send_heartbeat(self, *arguments: str) -> None:
        self.last_heartbeat = HeartbeatReply(
            *(word.decode() for word in self._connection.run(_HEARTBEAT, self._keys, arguments))
        )

    def leave(self, name: str) -> None:
        with suppress(RedisUnavailable):  # its deadline then passes
            self._send_heartbeat(name, "", "", "")

    def stats(self) -> dict[str, dict[str, Any]]:
        """By name, what each worker and archiver says of its work, with its `role` and `problem`."""
        members = self.look().members
        with self._connection.use() as client:
            every = {name.decode(): json.loads(text) for name, text in client.hgetall(self._keys[5]).items()}
        return {
            name: every[name] | {"role": each.role, "problem": each.problem}
            for name, each in members.items()
            if name in every and each.role != "daemon"
        }

    def measured(self, daemons: Sequence[str]) -> dict[str, Measured]:
        with self._connection.use() as client:
            texts = client.hmget(self._keys[5], daemons) if daemons else []
        return {name: Measured.parse(text or "{}") for name, text in zip(daemons, texts, strict=True)}

    def share(self, name: str) -> list[str]:
        with self._connection.use() as client:
            return list(json.loads(client.hget(self._keys[3], name) or "[]"))

    def begin_planning(self, name: str) -> PlanningInput | None:
        """To make the next plan."""
        if (reply := self._connection.run(_BEGIN_PLANNING, self._keys, [name])) is None:
            return None
        return PlanningInput(reply[0].decode(), reply[1].decode(), FleetLayout.parse(*reply[2:]))

    def write_plan(self, name: str, planning: PlanningInput, made_for: str, plan: Plan) -> None:
        earlier = planning.layout.plan
        differing = {
            each: plan.get(each, []) for each in {*plan, *earlier} if plan.get(each, []) != earlier.get(each, [])
        }
        shares = json.dumps({member: json.dumps(share) for member, share in differing.items()})
        self._connection.run(_PLAN, self._keys, [name, planning.plan_token, made_for, shares])

    def look(self) -> FleetLayout:
        """Without the members that are overdue. It is the same object for as long as nothing changes."""
        token, layout = self._looked
        new_token, dead, *whole = self._connection.run(_LOOK, self._keys, [token])
        if whole:
            self._looked = _, layout = new_token.decode(), FleetLayout.parse(*whole)
        if not dead:
            return layout
        return FleetLayout(
            {name: each for name, each in layout.members.items() if name.encode() not in dead}, layout.plan
        )
