"""What watches need of the dispatchers, which take their alerts to sinks."""

from collections.abc import Sequence
from typing import Protocol

from stillskip.config import Watch
from stillskip.records.coverage.watches import Registration


class Deliveries(Protocol):
    """The dispatchers of all of a worker's watches."""

    def route(self, camera: str, registration: Registration, watch: Watch) -> list[str]:
        """Delivers its alerts to its sinks from now on. Returns what the registration is to have as `sinks`."""

    def retire(self, camera: str, registration: Registration, candidates: Sequence[Watch]) -> None:
        """Delivers what is left of a removed watch's alerts, to those of its sinks that any of `candidates` names."""

    def release(self, camera: str, identity: str) -> None:
        """Another worker has the watch now."""

    def wake(self, camera: str, identity: str) -> None:
        """It has new alerts."""
