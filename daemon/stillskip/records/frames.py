"""What workers read out of a record without any model: whole frames, and how much happened."""

import math
from collections.abc import Sequence

import numpy as np

from stillskip.records.hashing import record_hash
from stillskip.records.meta import end_ns
from stillskip.records.record import Record

_MOVED = 0.15  # a cosine distance well above what sensor noise causes


def whole_steps(record: Record, steps: Sequence[int]) -> Record:
    """Those steps as the camera showed them, as an unpruned clip of their own."""
    _, rows, columns = record.grid
    cells, start = rows * columns, record.frame_times[steps[0]][0]
    meta = record.meta | {
        "grid": [len(steps), rows, columns],
        "index": list(range(len(steps) * cells)),
        "counts": [cells] * len(steps),
        "total": len(steps) * cells,
        "changed": [changed_cells(record)[step] for step in steps],
        "pts": [record.pts[step] for step in steps],
        "time_ns": [record.time_ns[step] for step in steps],
        "frame_times": [[round(time - start, 6) for time in record.frame_times[step]] for step in steps],
    }
    if "thinned" in meta:
        meta["thinned"] = [number for number, step in enumerate(steps) if step in record.meta["thinned"]]
    if "blind" in meta:
        meta["blind"] = [record.meta["blind"][step] for step in steps]
    frames = np.concatenate([record.frame(step).reshape(cells, -1) for step in steps])
    return Record(record.id, record_hash(meta, frames), meta, frames)


def single_frame(record: Record, step: int) -> Record:
    """One step, as a whole clip of its own. Small models judge these far better than pruned clips."""
    return whole_steps(record, [step])


def blindness(record: Record, step: int = 0) -> str | None:
    """Why that step shows nothing of the scene, if it does not."""
    return record.meta["blind"][step] if "blind" in record.meta else None


def step_shown_at(record: Record, resolved: Record, time_ns: int) -> int:
    """Of `resolved`, which is what `Reader.resolve` gives for the record. A still one repeats the last step of that."""
    return resolved.grid[0] - 1 if record.still else record.nearest_step(time_ns)


def frames_worth(record: Record) -> int:
    """How many whole steps the record's tokens would pay for. It takes two to show that something changed."""
    return max(2, math.ceil(record.tokens / math.prod(record.grid[1:])))


def key_frames(record: Record, steps: Sequence[int] | None = None) -> Record:
    """The steps that differ most, of a clip or of those `steps` of it: whole, and as many as its tokens are worth."""
    steps = range(record.grid[0]) if steps is None else steps
    if len(steps) <= frames_worth(record):
        return whole_steps(record, steps)
    frames = [record.frame(step) for step in steps]

    def distances_from(number: int) -> np.ndarray:
        return np.array([distances(frame, frames[number]).mean() for frame in frames])

    chosen, nearest = [int(distances_from(-1).argmax())], np.full(len(steps), np.inf)
    while len(chosen) < frames_worth(record):
        nearest = np.minimum(nearest, distances_from(chosen[-1]))
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return whole_steps(record, [steps[number] for number in sorted(chosen)])


def one_by_one(clip: Record) -> list[Record]:
    return [single_frame(clip, step) for step in range(clip.grid[0])]


def single_frames(clips: Sequence[Record]) -> list[Record]:
    """Their key frames, each as a clip of its own."""
    return [frame for clip in clips for frame in one_by_one(key_frames(clip))]


def steps_within(record: Record, since_ns: int | None, until_ns: int | None) -> list[int]:
    """Those whose frames were all taken in that time."""
    return [
        step
        for step, time_ns in enumerate(record.time_ns)
        if time_ns >= (since_ns or 0) and (until_ns is None or end_ns(record.meta, step) <= until_ns)
    ]


def changed_cells(record: Record) -> list[int]:
    """Per step, by the detector. Where a record does not say, by what pruning kept after the first step."""
    return record.meta.get("changed", [0, *record.counts[1:]])


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One minus the cosine of matching rows."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    return 1 - (a * b).sum(-1) / np.maximum(np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1), 1e-12)


def busiest_step(record: Record) -> int:
    """The last of them. A clip's first step has all its cells in any case, so it does not count."""
    changed = changed_cells(record)
    return max(range(len(changed)), key=lambda step: (changed[step] if step else 0, step))


def activity(record: Record) -> int:
    """About how many tokens changed for more than noise, in the clip or just as it began."""
    if record.still:
        return 0
    cells, changed = record.counts[0], changed_cells(record)
    moved = sum(
        int((distances(record.frame(step), record.frame(step - 1)) > _MOVED).sum())
        for step in range(1, record.grid[0])
        if changed[step]
    )
    at_start = changed[0]
    onset = record.meta["mode"] == "adaptive" and record.grid[0] == 1
    return moved + (at_start if onset or at_start > cells / 8 else 0)
