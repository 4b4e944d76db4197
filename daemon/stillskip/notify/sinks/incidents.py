"""The sink that records incidents. It gets every watch's alerts as any other sink does, and so misses none."""

import time
from dataclasses import replace

from stillskip.incidents import CLIP_AFTER_NS, Incident, IncidentStore, picture_name
from stillskip.notify.sinks import Failure, Notification
from stillskip.units import NS


class IncidentSink:
    """A `Sink` that opens and ends incidents."""

    address = "the book of incidents"  # its stored position is named after these words
    shown = "the incident store"
    alerts = frozenset({"raised", "cleared", "offline", "visit"})

    def __init__(self, incident_store: IncidentStore) -> None:
        self._incident_store = incident_store
        self.pictured: list[str] = []  # of a replay, which finishes its own incidents

    def send(self, message: Notification) -> Failure | None:
        alert, incident_store = message.alert, self._incident_store
        identity = str(alert.get("incident"))
        if alert["type"] == "visit":
            incident_store.change(identity, lambda present: present and present.visited(alert["time_ns"]))
            return None
        if alert["type"] != "raised":
            self._order_video(incident_store.amend(identity, ended_ns=alert["time_ns"], end_reason=alert.get("reason")))
            return None
        incident = replace(Incident.of({**alert, "id": identity}), has_picture=message.picture is not None)
        if incident_store.get(identity) is None and message.picture is not None:
            incident_store.keep(picture_name(incident.source, incident.time_ns), message.picture)
            if incident.replay:
                self.pictured.append(identity)
            else:
                incident_store.change(identity, lambda present: present or incident)
                incident_store.plan(f"sentence {identity}", 0)
                # The pictures of a file may come faster than their times say.
                incident_store.plan(
                    f"clip {identity}", min(CLIP_AFTER_NS, incident.time_ns + CLIP_AFTER_NS - time.time_ns()) / NS + 2
                )
        self._order_video(incident_store.change(identity, lambda present: present or incident))
        return None

    def _order_video(self, incident: Incident | None) -> None:
        if incident and incident.has_picture and not incident.replay:
            self._incident_store.videos.order(incident.video_order())
