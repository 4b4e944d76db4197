"""Takes one watch's alerts on one camera to one sink, in order, from the alerts stream.

Its position in the stream is kept in Redis, so a worker's death loses none.
"""

import json
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from stillskip.config import zone_camera
from stillskip.coord import LEASE_LUA, REDIS_BACKOFF, Connection, Lease, key
from stillskip.errors import ArchiveError, Conflict, NotFound, RedisUnavailable
from stillskip.incidents.links import link_address
from stillskip.incidents.service import as_shown
from stillskip.notify.attempts import Attempts, attempt
from stillskip.notify.sinks import TIMEOUT_S, Notification, Sink
from stillskip.notify.sinks.incidents import IncidentSink
from stillskip.records import AlertEvent, parse_note
from stillskip.runtime import Retry, Scheduler, log
from stillskip.watch import metrics
from stillskip.watch.alert_state import digest
from stillskip.watch.job import WorkerContext
from stillskip.watch.notices import write_notice

_LEASE_S = TIMEOUT_S + 2  # it outlasts one attempt
# A sink that has failed is retried on threads of its own, so that it never holds those of the others.
_first_attempts, _retries = Scheduler("deliveries", threads=8, per_lane=2), Scheduler("retries", threads=4)

# Keys: states, alerts. Arguments, as JSON: the positions that are wanted, each with the consumer group that held it in
# the first release; and those that they replace. Returns those that are not at the stream's end.
_PLACE = """#!lua flags=allow-oom
local function earlier(a, b)
  local a_ms, a_serial = string.match(a, '(%d+)-(%d+)')
  local b_ms, b_serial = string.match(b, '(%d+)-(%d+)')
  return (a_ms + 0 < b_ms + 0 or a_ms == b_ms and a_serial + 0 < b_serial + 0) and a or b
end
local function of_group(name)
  for _, fields in ipairs(redis.call('EXISTS', KEYS[2]) == 1 and redis.call('XINFO', 'GROUPS', KEYS[2]) or {}) do
    local group = {}
    for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
    if group.name == name and group.pending == 0 then return group['last-delivered-id'] end
    if group.name == name then
      local before = redis.call('XREVRANGE', KEYS[2], '(' .. redis.call('XPENDING', KEYS[2], name)[2], '-', 'COUNT', 1)
      return before[1] and before[1][1] or '0-0'
    end
  end
end
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
local head, behind = last and last[1] or '0-0', {}
local start = head
for _, name in ipairs(cjson.decode(ARGV[2])) do
  start = earlier(start, redis.call('HGET', KEYS[1], name) or head)
  redis.call('HDEL', KEYS[1], name)
end
for name, group in pairs(cjson.decode(ARGV[1])) do
  if redis.call('HEXISTS', KEYS[1], name) == 0 then redis.call('HSET', KEYS[1], name, of_group(group) or start) end
  if redis.call('HGET', KEYS[1], name) ~= head then table.insert(behind, name) end
end
return behind
"""

# Keys: states, the lease. Arguments: its holder and milliseconds, the position's name, its new value (or none).
# Returns the position, 'gone' if there is none any more, or nothing if another dispatcher has the lease.
_ADVANCE = f"""#!lua flags=allow-oom
{LEASE_LUA}
if redis.call('HEXISTS', KEYS[1], ARGV[3]) == 0 then return 'gone' end
if take_lease(KEYS[2], ARGV[1], ARGV[2]) then return false end
if ARGV[4] ~= '' then redis.call('HSET', KEYS[1], ARGV[3], ARGV[4]) end
return redis.call('HGET', KEYS[1], ARGV[3])
"""


def message_for(context: WorkerContext, alert: AlertEvent) -> Notification:
    """With its picture and its incident's sentence. It is for one attempt: a mask may be drawn before the next."""
    incidents = context.incidents
    if alert["type"] in ("cleared", "offline") and (identity := alert.get("incident")):
        with suppress(RedisUnavailable):
            if (incident := incidents.store.get(identity)) and incident.sentence:
                sentence = as_shown(incident, incidents.masks()).sentence
                alert = alert | {"sentence": sentence} if sentence else alert

    def picture() -> bytes | None:
        with suppress(NotFound, ArchiveError):
            return incidents.picture_at(zone_camera(alert["camera"], alert.get("zone")), alert["time_ns"])
        return None

    return Notification(alert, picture) if alert.get("picture") else Notification(alert)


def position_name(sink: Sink, identity: str, replay: bool = False) -> str:
    return f"webhook:{digest(sink.address, identity, replay)}"


class Dispatcher:
    """The `Task` that sends one watch's alerts to one sink."""

    def __init__(self, context: WorkerContext, camera: str, sink: Sink, identity: str, replay: bool = False) -> None:
        """`identity` is that of the watch, or of whatever else it delivers for."""
        self._store, self._camera, self._identity, self._replay = context.store, camera, identity, replay
        self.sink, self.lane, self.position = sink, sink.address.split()[0], position_name(sink, identity, replay)
        self.old_group = ""
        self.share_s: float | None = None  # how long the link in its alerts opens the incident without a sign-in
        self._context, self._shared = context, ("", "")  # the last incident, and its link
        self.wanted: Callable[[AlertEvent], bool] = self._is_of_watch
        self.message_of: Callable[[AlertEvent], Notification] = partial(message_for, context)
        self.attempts, self._retry = Attempts(), Retry(REDIS_BACKOFF, camera=camera)
        self._lease = Lease(context.store.connection, key(camera, self.position), _LEASE_S)
        self._delivered = ""  # the last entry, in case Redis has yet to hear of it
        self._wakes = self._wakes_served = 0
        self._turn = threading.Lock()  # it has two schedulers
        self.stopped = False

    def _is_of_watch(self, alert: AlertEvent) -> bool:
        is_own = alert.get("watch") == self._identity and bool(alert.get("replay")) == self._replay
        return is_own and alert["type"] in self.sink.alerts

    @property
    def busy(self) -> bool:
        return self._wakes != self._wakes_served and not self.stopped

    def wake(self) -> None:
        """There may be something to deliver."""
        self._wakes += 1
        self._schedule(0)

    def _schedule(self, after_s: float) -> None:
        (_retries if self.attempts.problem else _first_attempts).wake(self, max(after_s, self.attempts.wait_s))

    def turn(self) -> float | None:
        if not self._turn.acquire(blocking=False):
            return None if self.attempts.problem else 0.1
        wakes, after_s = self._wakes, None
        try:
            if not self.stopped:
                after_s = self.attempts.wait_s or self._deliver_next()
            self._retry.succeeded()
        except Exception as error:  # a surprise must not end deliveries for good
            self._retry.report(error)
            after_s = self._retry.failed()
        finally:
            self._turn.release()
        if after_s is None:
            self._wakes_served = wakes
        if after_s is not None or self.busy:
            self._schedule(after_s or 0)
        return None

    def _advance(self, reached: str = "") -> str | None:
        """Takes or renews the lease, and stores the position that it has `reached`. Returns the stored one."""
        keys, lease = [key(self._camera, "states"), self._lease.key], self._lease
        position = self._store.connection.run(_ADVANCE, keys, [lease.holder, lease.duration_ms, self.position, reached])
        return position and position.decode()

    def _deliver_next(self) -> float | None:
        """One alert. Returns the seconds until it should go on, or None if there was none."""
        if (position := self._advance()) in (None, "gone"):
            return None if position else 0.5
        try:
            for entry in self._store.entries(self._camera, f"({position}", "+", "alerts", page=200):
                position, alert = entry[0], cast(AlertEvent | None, parse_note(entry))
                if alert and self.wanted(alert) and position != self._delivered:
                    if self._deliver(alert):
                        self._delivered = position
                        self._advance(position)
                    return 0
            self._advance(position or "")
            return None
        finally:
            self._lease.release()

    def _with_link(self, alert: AlertEvent) -> AlertEvent:
        """A shared one is made here, so that it is in no stream or log. All attempts have the same."""
        if self._context.settings.public_url is None and getattr(self.sink, "is_for_phones", False):
            return cast(AlertEvent, {name: value for name, value in alert.items() if name != "link"})  # on loopback
        if not (self.share_s and alert["type"] == "raised" and "link" in alert and (incident := alert.get("incident"))):
            return alert
        if self._shared[0] != incident:
            try:
                _, code = self._context.incidents.store.links.make(
                    incident, self.share_s, f"an alert to {self.sink.shown}"
                )
            except Conflict:
                return alert
            self._shared = incident, link_address(self._context.settings.console_url, incident, code)
        return alert | {"link": self._shared[1]}

    def _deliver(self, alert: AlertEvent) -> bool:
        """False if it is to be tried again."""
        sink, camera = self.sink, self._camera
        if (failure := attempt(sink, self.message_of(self._with_link(alert)))) is None:
            self.attempts.succeeded()
            metrics.DELIVERIES.labels(camera, "delivered").inc(not isinstance(sink, IncidentSink))
            return True
        metrics.DELIVERIES.labels(camera, "failed").inc()
        if self.attempts.failed(failure):
            log.warning("a delivery failed; trying again", camera=camera, sink=sink.shown, error=failure.problem)
            return False
        log.error("giving up on a delivery", camera=camera, sink=sink.shown, error=failure.problem)
        notice = AlertEvent(type="webhook_failed", alert=alert.get("key"), sink=sink.shown, error=failure.problem)
        write_notice(self._store.connection, camera, notice)
        return True


def place(connection: Connection, camera: str, dispatchers: Sequence[Dispatcher], replaced: Iterable[str] = ()) -> None:
    """Gives new dispatchers their positions, deletes those that are `replaced`, and wakes any that is behind.

    A new sink gets the alerts from now on, and those that were still waiting for a sink that it replaces.
    """
    wanted = json.dumps({each.position: each.old_group for each in dispatchers})
    behind = connection.run(
        _PLACE, [key(camera, "states"), key(camera, "alerts")], [wanted, json.dumps(list(replaced))]
    )
    for dispatcher in dispatchers:
        if dispatcher.position.encode() in behind:
            dispatcher.wake()
