"""Owns the device: finds changed cells, runs the tower on them, and assembles clips."""
