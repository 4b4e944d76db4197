"""Takes one watch's alerts on one camera to one sink, in order, from the alerts stream.

Its place in the stream is kept in Redis, so a worker's death loses none. It has a thread only while there is something
to deliver, and shares it with no other, so a sink that fails for one camera delays no other.
"""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import structlog
from blake3 import blake3

from stillskip.coord.keys import key
from stillskip.errors import RedisUnavailable
from stillskip.notify.sinks import TIMEOUT_S, Message, Sink
from stillskip.notify.sinks.incidents import Clerk
from stillskip.records.stores.redis import parse_note
from stillskip.records.waiting import Waiting
from stillskip.runtime.retry import Backoff
from stillskip.watch import metrics
from stillskip.watch.alert_state import Note, digest
from stillskip.watch.job import Context
from stillskip.watch.notices import note_for_operator

log = structlog.get_logger()

Chooser = Callable[[Note], bool]
_GIVE_UP_S, _REFUSED_S = 86400.0, 2.0
_BACKOFF = Backoff(0.5, 8.0)
_TURN_MS = int((TIMEOUT_S + 2) * 1000)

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

# Keys: states, the turn. Arguments: the place's name, the courier, the place that it has got to (or none).
# Returns the place, or nothing if it is another courier's turn. A turn outlasts one attempt.
_TAKE_TURN = f"""#!lua flags=allow-oom
if (redis.call('GET', KEYS[2]) or ARGV[2]) ~= ARGV[2] then return false end
redis.call('SET', KEYS[2], ARGV[2], 'PX', {_TURN_MS})
if ARGV[3] ~= '' then redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
return redis.call('HGET', KEYS[1], ARGV[1]) or '0-0'
"""
_END_TURN = "#!lua flags=allow-oom\nif redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Courier:
    def __init__(
        self, context: Context, camera: str, sink: Sink, identity: str, wanted: Chooser, replay: bool = False
    ) -> None:
        """`identity` is that of the watch, or of whatever else it delivers for."""
        self._context, self._store, self._camera = context, context.store, camera
        self.sink, self.identity, self._wanted = sink, identity, wanted
        self._place, self._old_group = f"webhook:{digest(sink.address, identity, replay)}", ""
        self._name, self._turn = uuid.uuid4().hex, key(camera, self._place)
        self.stopping = threading.Event()
        self.message_of: Callable[[Note], Message] = context.message
        self._thread: threading.Thread | None = None
        self._rung, self._lock = False, threading.Lock()

    @classmethod
    def of_watch(
        cls, context: Context, camera: str, sink: Sink, identity: str, question: str, replay: bool
    ) -> "Courier":
        def wanted(note: Note) -> bool:
            return note["type"] in sink.alerts and note.get("watch") == identity and bool(note.get("replay")) == replay

        courier = cls(context, camera, sink, identity, wanted, replay)
        courier._old_group = "" if replay else "webhook-" + blake3(f"{sink.address}\n{question}".encode()).hexdigest(8)
        return courier

    def begin(self) -> None:
        """A new sink gets the alerts from now on."""
        keys = [key(self._camera, "states"), key(self._camera, "alerts")]
        self._store.connection.run(_BEGIN, keys, [self._place, self._old_group])

    def ring(self) -> None:
        """There may be something to deliver."""
        with self._lock:
            self._rung = True
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="webhook", daemon=True)
                self._thread.start()

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def _run(self) -> None:
        waiting = Waiting()
        while True:
            with self._lock:
                if not self._rung or self.stopping.is_set():
                    self._thread = None
                    return
                self._rung = done = False
            try:
                with waiting.through_outage():
                    done = self._deliver_all()
            except Exception:  # a surprise must not end deliveries for good
                log.exception("a delivery failed unexpectedly; trying again", camera=self._camera)
                self.stopping.wait(_BACKOFF.delay_s(10))
            with suppress(RedisUnavailable):
                self._store.connection.run(_END_TURN, [self._turn], [self._name])
            if not done:
                self._rung = True
                self.stopping.wait(0.5)

    def _take_turn(self, reached: str = "") -> str | None:
        keys = [key(self._camera, "states"), self._turn]
        place = self._store.connection.run(_TAKE_TURN, keys, [self._place, self._name, reached])
        return place and place.decode()

    def _deliver_all(self) -> bool:
        """False if it lost its turn, or is stopping."""
        if (place := self._take_turn()) is None:
            return False
        for entry in self._store.entries(self._camera, f"({place}", "+", "alerts", page=200):
            place = entry[0]
            if (
                (note := parse_note(entry))
                and self._wanted(note)
                and not (self._deliver(note) and self._take_turn(place))
            ):
                return False
        return self._take_turn(place) is not None

    def _deliver(self, note: Note) -> bool:
        started, failures, about = time.monotonic(), 0, {"camera": self._camera, "sink": self.sink.shown}
        while failure := self.sink.send(self.message_of(note)):
            failures += 1
            metrics.DELIVERIES.labels(self._camera, "failed").inc()
            if time.monotonic() - started > (_GIVE_UP_S if failure.may_pass else _REFUSED_S):
                log.error("giving up on a delivery", **about, error=failure.problem)
                connection = self._store.connection
                note_for_operator(
                    connection,
                    self._camera,
                    "webhook_failed",
                    alert=note.get("key"),
                    error=failure.problem,
                    sink=self.sink.shown,
                )
                return True
            log.warning("a delivery failed; trying again", **about, error=failure.problem)
            if self.stopping.wait(_BACKOFF.delay_s(failures)) or not self._take_turn():
                return False
        if not isinstance(self.sink, Clerk):
            metrics.DELIVERIES.labels(self._camera, "delivered").inc()
        return True
