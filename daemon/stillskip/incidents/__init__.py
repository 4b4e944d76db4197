"""Incidents: their store in Redis, their clips, and the false positives that people have marked."""
