"""What the daemon's processes say to each other, and how it travels.

A *run* is one camera's time in one ingest process. Its number is never used again.
"""

VERSION = 4
"""Raise it with any change here. A process that is replaced after an upgrade on disk then refuses to start."""
