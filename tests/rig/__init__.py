"""Real servers and processes for tests. Everything listens on loopback, and is ended by its process id."""
