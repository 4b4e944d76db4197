"""The one retry policy: delays that double up to a limit, with jitter."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first_s: float
    most_s: float

    def delay_s(self, failures: int, jitter: float | None = None) -> float:
        """After this many failures in a row. `jitter`, in [0, 1], parts those that failed together."""
        doublings = min(max(failures - 1, 0), 32)
        jitter = random.random() if jitter is None else jitter
        return min(self.most_s, self.first_s * 2**doublings) * (1 - jitter / 4)
