"""The one way to share cameras out without a plan: rendezvous hashing. Shards, workers and archivers use it.

Every process works out the same order from the same names. One that comes or goes moves only its own share.
"""

from collections.abc import Iterable
from typing import TypeVar

from blake3 import blake3

Candidate = TypeVar("Candidate", int, str)


def ranked(candidates: Iterable[Candidate], camera: str) -> list[Candidate]:
    """The one that should have the camera comes first. Stored spools depend on this order of shards."""
    return sorted(candidates, key=lambda candidate: blake3(f"{candidate}/{camera}".encode()).digest(), reverse=True)
