"""Incidents: their store in Redis, their clips, and the false positives that people have marked."""

from stillskip.incidents.false_positives import Scene
from stillskip.incidents.incident import Incident, IncidentQuery
from stillskip.incidents.service import IncidentService
from stillskip.incidents.store import IncidentStore
