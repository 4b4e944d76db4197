"""The core: the daemon that turns cameras into tokens on Redis. It imports nothing of the application around it."""
