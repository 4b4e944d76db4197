"""The places that a `Reader` reads from: Redis, an export, and Redis with an archive behind it."""
