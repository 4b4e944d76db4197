"""From records to answers. Workers share only Redis with the daemon, and never run a vision tower."""
