"""The only wiring: what is started, in which order, and how it stops."""
