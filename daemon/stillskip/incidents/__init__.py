"""Incidents: their store in Redis, their clips, and the marks that people give them."""

from stillskip.incidents.incident import (
    CLIP_AFTER_NS,
    CLIP_BEFORE_NS,
    Incident,
    IncidentQuery,
    check_state,
    incident_file,
)
from stillskip.incidents.scenes import Scene
from stillskip.incidents.service import IncidentService
from stillskip.incidents.store import IncidentStore, picture_name
