"""Cameras that are stored outside the configuration file."""
