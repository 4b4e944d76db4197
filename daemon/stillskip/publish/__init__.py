"""Writes records and events to Redis: in order, exactly once, and with every loss shown as a gap."""

from stillskip.publish.outbox import Outbox
from stillskip.publish.publisher import Publisher

__all__ = ["Outbox", "Publisher"]
