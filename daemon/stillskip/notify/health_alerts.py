"""Tells people that a camera is offline, that the engine is down, or that a worker is far behind."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from stillskip.coord import LEASE_LUA, common_key, key
from stillskip.notify.dispatcher import Chooser, Dispatcher
from stillskip.notify.sinks import Sink
from stillskip.records import AlertEvent, RedisStore, parse_note
from stillskip.records.notes import NoticeType
from stillskip.units import NS, iso_time
from stillskip.watch.alert_state import digest
from stillskip.watch.job import Job, WorkerContext
from stillskip.watch.state_store import AlertStateStore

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
class CameraProblem:
    """Why a camera gives no video."""

    reason: str
    on_purpose: bool = False


def camera_trouble(store: RedisStore, camera: str) -> CameraProblem | None:
    """Why it gives no video now."""
    with store.connection.use() as client:
        leased, entries = client.exists(key(camera, "owner")), client.xrevrange(key(camera, "events"), count=8)
    events = (parse_note((entry.decode(), fields)) for entry, fields in entries)
    last = next((event for event in events if event and event["type"] != "gap"), None)
    if last and last["type"] == "offline":
        return CameraProblem(str(last.get("reason")), last.get("reason") in _ON_PURPOSE)
    if not leased:
        return CameraProblem("no daemon runs it")
    return None if entries else CameraProblem("it has not connected yet", on_purpose=True)


class HealthAlerts(Job):
    """The job that reports one camera's outages, and passes on notices about the engine and the worker."""

    kind, tasks = TASK, frozenset({TASK})

    def __init__(self, context: WorkerContext, camera: str, sinks: Sequence[Sink]) -> None:
        super().__init__(context, camera)
        self._state_store = AlertStateStore(context.store.connection, camera, context.settings.history_age)
        self.dispatchers = [Dispatcher(context, camera, sink, TASK, self._chooser(sink)) for sink in sinks]

    def _chooser(self, sink: Sink) -> Chooser:
        def wanted(alert: AlertEvent) -> bool:
            kind = alert["type"]
            if kind in ("camera_offline", "camera_online"):
                return True
            if kind not in ("engine_down", "engine_up") and (kind, alert.get("reason")) != ("skipped", "behind"):
                return False
            opposite = {"engine_down": "engine_up", "engine_up": "engine_down"}.get(kind, "")
            keys = [common_key("health", f"notice:{each}:{digest(sink.address)}") for each in (kind, opposite)]
            return bool(self.context.store.connection.run(_FIRST, keys, [f"{self.source} {alert['id']}"]))

        return wanted

    def _alert(self, kind: NoticeType, time_ns: int) -> AlertEvent:
        alert = AlertEvent(type=kind, camera=self.source, time_ns=time_ns, time=iso_time(time_ns))
        return alert | {"key": digest(self.source, kind, time_ns)}

    def run_while_owner(self, owned: frozenset[str]) -> None:
        state, woken_for = json.loads(self._state_store.load([TASK])[TASK] or "{}"), None
        while self.owned():
            trouble, now_ns, before = camera_trouble(self.context.store, self.source), time.time_ns(), state
            alerts: list[AlertEvent] = []
            if trouble is None:
                state, alerts = {}, [self._alert("camera_online", now_ns)] if state.get("told") else []
            elif not state.get("told"):
                state = {} if trouble.on_purpose else {"since_ns": state.get("since_ns", now_ns)}
                if state and now_ns - state["since_ns"] >= self.context.settings.offline_after * NS:
                    state["told"] = True
                    alerts = [self._alert("camera_offline", state["since_ns"]) | {"reason": trouble.reason}]
            if state != before:
                self._state_store.commit({TASK: json.dumps(state)}, alerts)
            with self.context.store.connection.use() as client:
                newest = client.xrevrange(key(self.source, "alerts"), count=1)
            if newest != woken_for:
                woken_for = newest
                for dispatcher in self.dispatchers:
                    dispatcher.wake()
            self.stopping.wait(_EVERY_S)
