"""Live cameras as LLM-ready video tokens. This much needs only the base install."""

from stillskip.errors import RecordError, RedisUnavailable, StillskipError
from stillskip.records import AsyncReader, Damaged, Hole, Period, Problem, Reader, Record, Trimmed

__version__ = "0.3.0"
__all__ = [
    "AsyncReader",
    "Damaged",
    "Hole",
    "Period",
    "Problem",
    "Reader",
    "Record",
    "RecordError",
    "RedisUnavailable",
    "StillskipError",
    "Trimmed",
]
