"""Records: their format (docs/records.md), and reading them back, verified. This needs only the base install."""

from stillskip.records.absences import Period
from stillskip.records.aio import AsyncGroup, AsyncReader
from stillskip.records.group import Group
from stillskip.records.problems import Damaged, Hole, Problem, Trimmed
from stillskip.records.reader import Reader

__all__ = ["AsyncGroup", "AsyncReader", "Damaged", "Group", "Hole", "Period", "Problem", "Reader", "Trimmed"]
