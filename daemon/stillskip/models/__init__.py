"""Model families. Everything exported here works without torch."""

from stillskip.models.checkpoint import Checkpoint
from stillskip.models.family import Family
from stillskip.models.registry import family_named, family_of

__all__ = ["Checkpoint", "Family", "family_named", "family_of"]
