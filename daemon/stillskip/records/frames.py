"""What workers read out of a record without any model: single frames, and how much happened."""

import numpy as np

from stillskip.records.hashing import record_hash
from stillskip.records.record import Record

_MOVED = 0.15  # a cosine distance well above what sensor noise causes


def single_frame(record: Record, step: int) -> Record:
    """One refilled step, as a whole clip of its own. Small models judge these far better than pruned clips."""
    _, rows, columns = record.grid
    cells, times = rows * columns, record.frame_times[step]
    meta = record.meta | {
        "grid": [1, rows, columns],
        "index": list(range(cells)),
        "counts": [cells],
        "total": cells,
        "pts": [record.pts[step]],
        "time_ns": [record.time_ns[step]],
        "frame_times": [[round(time - times[0], 6) for time in times]],
    }
    frame = record.frame(step).reshape(cells, -1)
    return Record(record.id, record_hash(meta, frame), meta, frame)


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One minus the cosine of matching rows."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    return 1 - (a * b).sum(-1) / np.maximum(np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1), 1e-12)


def busiest_step(record: Record) -> int:
    """The last of them. A clip's first step has all its cells in any case, so it does not count."""
    changed = record.meta.get("changed", record.counts)
    return max(range(len(changed)), key=lambda step: (changed[step] if step else 0, step))


def activity(record: Record) -> int:
    """About how many tokens changed for more than noise, in the clip or just as it began."""
    if record.still:
        return 0
    cells = record.counts[0]
    changed = record.meta.get("changed", [0, *record.counts[1:]])
    moved = sum(
        int((distances(record.frame(step), record.frame(step - 1)) > _MOVED).sum())
        for step in range(1, record.grid[0])
        if record.counts[step] and changed[step]
    )
    at_start = changed[0]
    onset = record.meta["mode"] == "adaptive" and record.grid[0] == 1
    return moved + (at_start if onset or at_start > cells / 8 else 0)
