"""Writes records and events to Redis: in order, exactly once, and with every loss shown as a gap."""

from stillskip.pipeline.publish.outbox import Outbox
from stillskip.pipeline.publish.publisher import Publisher

__all__ = ["Outbox", "Publisher"]
