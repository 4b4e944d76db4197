"""The archiver: it writes segments, enforces retention, and searches."""
