"""Takes one watch's alerts on one camera to one sink, in order, from the alerts stream.

Its place in the stream is kept in Redis, so a worker's death loses none. It has a thread only while there is something
to deliver, and shares it with no other, so a sink that fails for one camera delays no other.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from blake3 import blake3

from stillskip.config import zone_camera
from stillskip.coord import LEASE_LUA, Lease, key
from stillskip.errors import NotFound, RedisUnavailable
from stillskip.incidents.service import as_shown
from stillskip.notify.sinks import TIMEOUT_S, Notification, Sink
from stillskip.notify.sinks.incidents import IncidentSink
from stillskip.records import AlertEvent, parse_note
from stillskip.runtime import Backoff, Retry, log, start_thread
from stillskip.watch import metrics
from stillskip.watch.alert_state import digest
from stillskip.watch.job import WorkerContext
from stillskip.watch.notices import write_notice

Chooser = Callable[[AlertEvent], bool]
_GIVE_UP_S, _REFUSED_S = 86400.0, 2.0
_BACKOFF = Backoff(0.5, 8.0)
_LEASE_S = TIMEOUT_S + 2  # it outlasts one attempt

# Keys: states, alerts. Arguments: the place's name, and the consumer group that held the place in the first release.
_BEGIN = """#!lua
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then return end
local last = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1]
for _, fields in ipairs(last and redis.call('XINFO', 'GROUPS', KEYS[2]) or {}) do
  local group = {}
  for n = 1, #fields, 2 do group[fields[n]] = fields[n + 1] end
  if group.name == ARGV[2] then
    last = {group['last-delivered-id']}
    if group.pending > 0 then
      last = redis.call('XREVRANGE', KEYS[2], '(' .. redis.call('XPENDING', KEYS[2], ARGV[2])[2], '-', 'COUNT', 1)[1]
    end
  end
end
redis.call('HSET', KEYS[1], ARGV[1], last and last[1] or '0-0')
"""

# Keys: states, the lease. Arguments: its holder and milliseconds, the position's name, its new value (or none).
# Returns the position, or nothing if another dispatcher has the lease.
_ADVANCE = f"""#!lua flags=allow-oom
{LEASE_LUA}
if take_lease(KEYS[2], ARGV[1], ARGV[2]) then return false end
if ARGV[4] ~= '' then redis.call('HSET', KEYS[1], ARGV[3], ARGV[4]) end
return redis.call('HGET', KEYS[1], ARGV[3]) or '0-0'
"""


def message_for(context: WorkerContext, alert: AlertEvent) -> Notification:
    """With its picture and its incident's sentence. It is for one attempt: a mask may be drawn before the next."""
    incidents = context.incidents
    if alert["type"] != "raised" and (identity := alert.get("incident")):
        with suppress(RedisUnavailable):
            if (incident := incidents.store.get(identity)) and incident.sentence:
                sentence = as_shown(incident, incidents.masks()).sentence
                alert = alert | {"sentence": sentence} if sentence else alert

    def picture() -> bytes | None:
        with suppress(NotFound):
            return incidents.picture_at(zone_camera(alert["camera"], alert.get("zone")), alert["time_ns"])
        return None

    return Notification(alert, picture) if alert.get("picture") else Notification(alert)


class Dispatcher:
    """The sender of one watch's alerts to one sink. It retries, and keeps its position in Redis."""

    def __init__(
        self, context: WorkerContext, camera: str, sink: Sink, identity: str, wanted: Chooser, replay: bool = False
    ) -> None:
        """`identity` is that of the watch, or of whatever else it delivers for."""
        self._context, self._store, self._camera = context, context.store, camera
        self.sink, self.identity, self._wanted = sink, identity, wanted
        self._position, self._old_group = f"webhook:{digest(sink.address, identity, replay)}", ""
        self._lease = Lease(context.store.connection, key(camera, self._position), _LEASE_S)
        self.stopping = threading.Event()
        self.message_of: Callable[[AlertEvent], Notification] = partial(message_for, context)
        self._thread: threading.Thread | None = None
        self._woken, self._lock = False, threading.Lock()

    @classmethod
    def of_watch(
        cls, context: WorkerContext, camera: str, sink: Sink, identity: str, question: str, replay: bool
    ) -> "Dispatcher":
        def wanted(alert: AlertEvent) -> bool:
            return (
                alert["type"] in sink.alerts and alert.get("watch") == identity and bool(alert.get("replay")) == replay
            )

        dispatcher = cls(context, camera, sink, identity, wanted, replay)
        dispatcher._old_group = (
            "" if replay else "webhook-" + blake3(f"{sink.address}\n{question}".encode()).hexdigest(8)
        )
        return dispatcher

    def begin(self) -> None:
        """A new sink gets the alerts from now on."""
        keys = [key(self._camera, "states"), key(self._camera, "alerts")]
        self._store.connection.run(_BEGIN, keys, [self._position, self._old_group])

    def wake(self) -> None:
        """There may be something to deliver."""
        with self._lock:
            self._woken = True
            if self._thread is None:
                self._thread = start_thread("dispatcher", self._run)

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def _run(self) -> None:
        retry = Retry(_BACKOFF, self.stopping, self._camera)
        while True:
            with self._lock:
                if not self._woken or self.stopping.is_set():
                    self._thread = None
                    return
                self._woken = done = False
            with retry.attempt(Exception):  # a surprise must not end deliveries for good
                try:
                    done = self._deliver_all()
                finally:
                    self._lease.release()
            if not done:
                self._woken = True
                self.stopping.wait(0.5)

    def _advance(self, reached: str = "") -> str | None:
        """Takes or renews the lease, and stores the position that it has `reached`. Returns the stored one."""
        keys, lease = [key(self._camera, "states"), self._lease.key], self._lease
        position = self._store.connection.run(
            _ADVANCE, keys, [lease.holder, lease.duration_ms, self._position, reached]
        )
        return position and position.decode()

    def _deliver_all(self) -> bool:
        """False if it lost its turn, or is stopping."""
        if (position := self._advance()) is None:
            return False
        for entry in self._store.entries(self._camera, f"({position}", "+", "alerts", page=200):
            position, alert = entry[0], cast(AlertEvent | None, parse_note(entry))
            if alert and self._wanted(alert) and not (self._deliver(alert) and self._advance(position)):
                return False
        return self._advance(position) is not None

    def _deliver(self, alert: AlertEvent) -> bool:
        started, retry = time.monotonic(), Retry(_BACKOFF, self.stopping)
        about = {"camera": self._camera, "sink": self.sink.shown}
        while failure := self.sink.send(self.message_of(alert)):
            metrics.DELIVERIES.labels(self._camera, "failed").inc()
            if time.monotonic() - started > (_GIVE_UP_S if failure.retryable else _REFUSED_S):
                log.error("giving up on a delivery", **about, error=failure.problem)
                notice = AlertEvent(type="webhook_failed", alert=alert.get("key"), sink=self.sink.shown)
                write_notice(self._store.connection, self._camera, notice | {"error": failure.problem})
                return True
            log.warning("a delivery failed; trying again", **about, error=failure.problem)
            if not retry.wait() or not self._advance():
                return False
        if not isinstance(self.sink, IncidentSink):
            metrics.DELIVERIES.labels(self._camera, "delivered").inc()
        return True
