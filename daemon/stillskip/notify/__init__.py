"""Notifications: the dispatcher that delivers alerts, the sinks, health alerts and digests."""
