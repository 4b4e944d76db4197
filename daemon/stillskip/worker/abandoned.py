"""Closes the incidents that no watch will ever clear, such as those of a command line that is no longer run."""

import json
import time

from stillskip.coord import parse_members
from stillskip.incidents import Incident, IncidentQuery
from stillskip.records.coverage.watches import passes_of, registration_of
from stillskip.records.stores.redis import watchers_of
from stillskip.watch.job import WorkerContext

_LOOKED_AT = 1000


class AbandonedIncidents:
    """A sweep of the open incidents. One is closed if two sweeps in a row find it abandoned."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._suspects: set[str] = set()

    def _why_abandoned(self, incident: Incident) -> str | None:
        store = self._context.store
        states = store.watch_states(incident.camera)
        if all(json.loads(text).get("incident") != incident.id for text in passes_of(states, incident.watch).values()):
            return "unknown"
        registration = registration_of(states, incident.watch)
        _, workers = parse_members(store.connection.execute(watchers_of(incident.source).members()))
        task = registration.id if registration else incident.watch
        return None if any(task in each["tasks"] for each in workers.values()) else "no_worker"

    def sweep(self) -> None:
        incident_store = self._context.incidents.store
        still_open = incident_store.page(IncidentQuery(state="open", limit=_LOOKED_AT))
        reasons = {each.id: reason for each in still_open if (reason := self._why_abandoned(each))}
        for identity in self._suspects & reasons.keys():
            incident_store.amend(identity, ended_ns=time.time_ns(), end_reason=reasons[identity])
        self._suspects = set(reasons)
