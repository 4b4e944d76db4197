"""Incidents: their store in Redis, their clips, and the false positives that people have marked."""

from stillskip.incidents.false_positives import Scene
from stillskip.incidents.incident import CLIP_AFTER_NS, CLIP_BEFORE_NS, Incident, IncidentQuery, check_state
from stillskip.incidents.service import IncidentService, incident_file
from stillskip.incidents.store import IncidentStore, picture_name
