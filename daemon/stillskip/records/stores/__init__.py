"""The places that a `Reader` reads from: Redis, and an export. `records.archive` has the third."""
