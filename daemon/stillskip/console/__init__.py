"""HTTP: the status page, the camera API, WHIP, health checks and metrics."""
