"""How many threads the tower takes on a CPU that other processes use too, such as a worker's language model.

Threads that share a core wait for each other at every product, so two on one core do far less than one.
"""

import math
import os
import time

import psutil
import torch

_WINDOW_S = 0.5
_WORTH_A_THREAD = 0.15  # of a core


def _free_s() -> float:
    """A count of the time, over the cores that we may use, that no other process has taken at a normal priority."""
    cores = os.sched_getaffinity(0)
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    others_s = sum(each.user + each.system + each.softirq for each in times) - time.process_time()
    return len(cores) * time.monotonic() - others_s


class ThreadBudget:
    """Keeps torch's threads, of which it has the most at first, to the cores that have lately been free."""

    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._looked_at, self._free_s = time.monotonic(), _free_s()

    def fit(self, may_vary: bool) -> None:
        """Call it before a batch. Rounding may depend on the count, so it is fixed while a file is read."""
        now_s, threads = time.monotonic(), torch.get_num_threads()
        if not may_vary:
            wanted = self._most
        elif now_s - self._looked_at < _WINDOW_S:
            wanted = threads
        else:
            earlier_s, self._free_s = self._free_s, _free_s()
            cores, self._looked_at = (self._free_s - earlier_s) / (now_s - self._looked_at), now_s
            wanted = min(self._most, max(1, math.ceil(cores - _WORTH_A_THREAD)))
        if wanted != threads:
            torch.set_num_threads(wanted)
