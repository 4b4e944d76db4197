"""Reads records back, verified. Needs no torch."""

from stillskip.reader.aio import AsyncGroup, AsyncReader
from stillskip.reader.group import Group
from stillskip.reader.problems import Damaged, Hole, Problem, Trimmed
from stillskip.reader.reader import Reader

__all__ = ["AsyncGroup", "AsyncReader", "Damaged", "Group", "Hole", "Problem", "Reader", "Trimmed"]
