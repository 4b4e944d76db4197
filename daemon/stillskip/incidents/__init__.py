"""Incidents: their book in Redis, their clips, and the scenes that people have marked wrong."""
