"""The daemon's main process, which has no torch: it supervises the others, owns each camera, and publishes."""
