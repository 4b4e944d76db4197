"""Judges the coverage by the frame numbers that `rig.numbered` burns in.

The numbers are read back from the records' rows, with transformers' tower. No timestamp or counter is believed.
"""

from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import transformers

from rig import numbered

MISDATED_S = 1.5


class Frame(NamedTuple):
    number: int
    time_ns: int  # as its record says
    thinned: bool = False  # its record says that it only repeats the frame before


class Oracle:
    def __init__(self, model, start_s):
        """`model` sees a picture as four cells."""
        self._start_s = start_s
        tower = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32).model
        shown = np.random.default_rng(0).integers(0, 2**16, 400)
        pixels = torch.from_numpy(np.stack([numbered.picture(number) for number in shown])).permute(0, 3, 1, 2)
        with torch.inference_mode():
            rows = tower.connector(tower.vision_model(pixels / 127.5 - 1).last_hidden_state).numpy()
        digits = np.array([numbered.digits(number) for number in shown])
        self._usual = np.array([[rows[digits[:, cell] == d, cell].mean(0) for d in range(16)] for cell in range(4)])

    def frames(self, records):
        found = []
        for record in records:
            steps = record.rows.astype(np.float32).reshape(-1, 4, 1, record.rows.shape[1])
            digits = np.linalg.norm(steps - self._usual, axis=-1).argmin(-1)
            thinned = [step in record.meta.get("thinned", ()) for step in range(len(steps))]
            found += map(Frame, (digits @ [4096, 256, 16, 1]).tolist(), record.time_ns, thinned)
        return found

    def _taken_s(self, frame):
        return self._start_s + frame.number / numbered.RATE

    def complaints(self, frames, periods, since_s, until_s, allowed_s):
        """The camera was configured from `since_s` to `until_s`. Frames may be `allowed_s` apart with no gap."""
        starts_ns = [period.since_ns for period in periods]

        def absent_s(since_ns, until_ns):
            near = periods[max(0, bisect_right(starts_ns, since_ns) - 1) : bisect_right(starts_ns, until_ns)]
            absences = [period for period in near if period.kind in ("gap", "offline")]
            return sum(min(until_ns, each.until_ns) - max(since_ns, each.since_ns) for each in absences) / 1e9

        if periods[0].since_ns > since_s * 1e9 or periods[-1].until_ns < until_s * 1e9:
            yield "the account does not reach from the start to the end"
        yield from (f"a hole after {one}" for one, other in pairwise(periods) if one.until_ns != other.since_ns)
        yield from (f"no cause for {period}" for period in periods if period.cause == "unknown")
        for frame in frames:
            if not frame.thinned and abs(error_s := frame.time_ns / 1e9 - self._taken_s(frame)) > MISDATED_S:
                yield f"{frame} is misdated by {error_s:.2f} s"
            if periods[bisect_right(starts_ns, frame.time_ns) - 1].kind != "recorded":
                yield f"{frame} lies outside what the account calls recorded"
        for (at, one), (other_at, other) in pairwise(each for each in enumerate(frames) if not each[1].thinned):
            apart_s, declared_s = self._taken_s(other) - self._taken_s(one), absent_s(one.time_ns, other.time_ns)
            stood_in = pairwise(frames[at:other_at])
            declared_s += sum(min(allowed_s, (later.time_ns - each.time_ns) / 1e9) for each, later in stood_in)
            if apart_s <= 0:
                yield f"{other} is doubled, or out of order"
            elif apart_s - declared_s > allowed_s + (MISDATED_S if declared_s else 0):
                yield f"{apart_s - declared_s:.2f} s were lost silently after {one}"
        recorded = [period for period in periods if period.kind == "recorded"]
        if recorded[0].since_ns < frames[0].time_ns or recorded[-1].until_ns > frames[-1].time_ns + allowed_s * 1e9:
            yield "the first or last frames were lost silently"
