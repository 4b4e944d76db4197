"""Cameras and files, decoded and sampled. A source runs once; the supervisor owns retry and cancel."""
