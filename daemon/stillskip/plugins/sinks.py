"""What a plug-in needs to add a sink."""

from stillskip.errors import ConfigError
from stillskip.notify.sinks import ALERTS, TIMEOUT_S, Failure, Notification, Sink

__all__ = ["ALERTS", "TIMEOUT_S", "ConfigError", "Failure", "Notification", "Sink"]
