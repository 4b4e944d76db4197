"""Tells people that a camera is offline, that the engine is down, or that a worker is far behind."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.coord.keys import common_key, key
from stillskip.coord.lease import LEASE_LUA
from stillskip.notify.dispatcher import Chooser, Courier
from stillskip.notify.sinks import Sink
from stillskip.records.notes import AlertEvent, NoticeType
from stillskip.records.stores.redis import RedisStore, parse_note
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import digest
from stillskip.watch.job import Context, Job
from stillskip.watch.state_store import Ledger

TASK = "health"
_EVERY_S = 1.0
_ON_PURPOSE = ("end of file", "paused", "removed")
_QUIET_MS = 600_000  # every camera notes a fault of the engine or the worker, and people hear of it once in this time

# Keys: the lease on this kind of notice, and on its opposite. Argument: the notice. Returns 1 if it speaks for all.
_FIRST = f"""#!lua flags=allow-oom
{LEASE_LUA}
if take_lease(KEYS[1], ARGV[1], {_QUIET_MS}) then return 0 end
redis.call('DEL', KEYS[2])
return 1
"""


@dataclass(frozen=True)
class Trouble:
    reason: str
    on_purpose: bool = False


def camera_trouble(store: RedisStore, camera: str) -> Trouble | None:
    """Why it gives no video now."""
    with store.connection.use() as client:
        leased, entries = client.exists(key(camera, "owner")), client.xrevrange(key(camera, "events"), count=8)
    events = (parse_note((entry.decode(), fields)) for entry, fields in entries)
    last = next((event for event in events if event and event["type"] != "gap"), None)
    if last and last["type"] == "offline":
        return Trouble(str(last.get("reason")), last.get("reason") in _ON_PURPOSE)
    if not leased:
        return Trouble("no daemon runs it")
    return None if entries else Trouble("it has not connected yet", on_purpose=True)


class Vigil(Job):
    kind, tasks = TASK, frozenset({TASK})

    def __init__(self, context: Context, camera: str, sinks: Sequence[Sink]) -> None:
        super().__init__(context, camera)
        self._ledger = Ledger(context.store.connection, camera, context.settings.history_age)
        self.couriers = [Courier(context, camera, sink, TASK, self._chooser(sink)) for sink in sinks]

    def _chooser(self, sink: Sink) -> Chooser:
        def wanted(note: AlertEvent) -> bool:
            kind = note["type"]
            if kind in ("camera_offline", "camera_online"):
                return True
            if kind not in ("engine_down", "engine_up") and (kind, note.get("reason")) != ("skipped", "behind"):
                return False
            opposite = {"engine_down": "engine_up", "engine_up": "engine_down"}.get(kind, "")
            keys = [common_key("health", f"notice:{each}:{digest(sink.address)}") for each in (kind, opposite)]
            return bool(self.context.store.connection.run(_FIRST, keys, [f"{self.source} {note['id']}"]))

        return wanted

    def _note(self, kind: NoticeType, time_ns: int) -> AlertEvent:
        note = AlertEvent(type=kind, camera=self.source, time_ns=time_ns, time=iso_time(time_ns))
        return note | {"key": digest(self.source, kind, time_ns)}

    def spell(self, owned: frozenset[str]) -> None:
        state, rung_for = json.loads(self._ledger.load([TASK])[TASK] or "{}"), None
        while self.owned():
            trouble, now_ns, before = camera_trouble(self.context.store, self.source), time.time_ns(), state
            notes: list[AlertEvent] = []
            if trouble is None:
                state, notes = {}, [self._note("camera_online", now_ns)] if state.get("told") else []
            elif not state.get("told"):
                state = {} if trouble.on_purpose else {"since_ns": state.get("since_ns", now_ns)}
                if state and now_ns - state["since_ns"] >= self.context.settings.offline_after * NS:
                    state["told"] = True
                    notes = [self._note("camera_offline", state["since_ns"]) | {"reason": trouble.reason}]
            if state != before:
                self._ledger.commit({TASK: json.dumps(state)}, notes)
            with self.context.store.connection.use() as client:
                newest = client.xrevrange(key(self.source, "alerts"), count=1)
            if newest != rung_for:
                rung_for = newest
                for courier in self.couriers:
                    courier.ring()
            self.stopping.wait(_EVERY_S)
