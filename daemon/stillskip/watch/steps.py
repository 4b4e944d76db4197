"""Turns a camera's records into steps, where those that hold nothing new share the frame of the step before."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from stillskip.llm.readings import Question
from stillskip.records import ANY_ERROR, Reading, Record, distances, next_id, parse_id, single_frame
from stillskip.records.frames import blindness
from stillskip.units import NS

_SAME = 0.02  # a cosine distance that no cell of a picture has passed
_UNREPORTED = 0.25  # a mean distance that makes a picture new, whatever the detector said


@dataclass(eq=False)
class TokenFrame:
    """One step's embeddings, with the LLM's readings of them. Steps that show nothing new share one."""

    record: Record
    step: int
    onset: bool = True  # it comes after a step that held nothing new
    readings: dict[Question, Reading | None] = field(default_factory=dict)
    scorer: str = ""
    failed: bool = False

    def frame(self) -> Record:
        return single_frame(self.record, self.step)

    def _kind(self) -> tuple[object, ...]:
        return self.record.model, self.record.meta["revision"], self.record.grid[1:], self.record.rows.shape[1]

    def distances(self, other: "TokenFrame") -> tuple[float, float]:
        """The greatest between two of their cells, and the mean."""
        if self._kind() != other._kind():
            return 2, 2
        apart = distances(self.record.frame(self.step), other.record.frame(other.step))
        return float(apart.max()), float(apart.mean())

    def take_readings(self, other: "TokenFrame") -> None:
        self.readings, self.scorer, self.failed = dict(other.readings), other.scorer, other.failed


@dataclass(frozen=True)
class WatchedStep:
    """A step of a camera, and the frame that stands for it."""

    entry: str  # of the record that holds it, or will
    epoch: int
    pts: float
    time_ns: int
    picture: TokenFrame
    blind: str | None = None  # why it shows nothing of the scene
    resumed: bool = False  # frames before it were lost
    thinned: bool = False  # it repeats the step before, which does not mean that the movement has stopped

    @property
    def until_ns(self) -> int:
        return self.time_ns + round(self.picture.record.second_per_grid_t * NS)

    @property
    def is_live(self) -> bool:
        """A file's times are its own."""
        return self.picture.record.meta.get("clock") != "file"


def _step_of(record: Record, number: int, entry: str, picture: TokenFrame) -> WatchedStep:
    when = record.epoch, record.pts[number], record.time_ns[number]
    resumed, thinned = number in record.meta.get("resumed", ()), number in record.meta.get("thinned", ())
    return WatchedStep(entry, *when, picture, blindness(record, number), resumed, thinned)


class StepBuilder:
    """The maker of one camera's steps, from its records and early frames."""

    def __init__(self, resolve: Callable[[Record], Record]) -> None:
        """`resolve` fetches what a still record repeats."""
        self._resolve = resolve
        self.last: WatchedStep | None = None
        self._moved = False  # the last step had a picture of its own
        self._owed = True  # something new may be unseen: steps were skipped, or pruned without repairs
        self._base: str | None = None
        self._seen_early = False
        self._epoch_before: int | None = None

    def _picture(self, record: Record, step: int, reported: bool) -> TokenFrame:
        candidate = TokenFrame(record, step, onset=not self._moved)
        if self.last is None:
            return candidate
        current = self.last.picture
        greatest, mean = candidate.distances(current)
        return candidate if (reported and greatest > _SAME) or mean > _UNREPORTED else current

    def _take(self, step: WatchedStep) -> WatchedStep:
        if not step.thinned:
            self._moved = self.last is not None and step.picture is not self.last.picture
        if self.last and self.last.epoch != step.epoch:
            self._epoch_before = self.last.epoch
        self.last = step
        return step

    def _had(self, epoch: int, pts: float) -> bool:
        """An early frame came before the record."""
        if not self._seen_early or self.last is None:
            return False
        return pts <= self.last.pts if epoch == self.last.epoch else epoch == self._epoch_before

    def skip(self) -> None:
        """Some steps will not be given."""
        self._owed, self._moved, self._base = True, False, None

    def of_record(self, record: Record) -> list[WatchedStep]:
        steps, changed = [], record.meta.get("changed", record.counts)
        is_true = record.meta.get("max_error", ANY_ERROR) < ANY_ERROR
        if record.meta.get("missed"):
            self.skip()
        for number in range(record.grid[0]):
            if self._had(record.epoch, record.pts[number]):
                continue
            if record.still and self.last and (self._base == record.same_as or self._seen_early):
                picture = self.last.picture
            elif record.still:
                base = self._resolve(record)
                picture = self._picture(base, base.grid[0] - 1, reported=True)
            else:
                picture = self._picture(record, number, changed[number] > 0 or (self._owed and number == 0))
            self._owed = number > 0 and not (record.still or is_true) and (self._owed or changed[number] > 0)
            self._base, self._seen_early = record.same_as or record.id, False
            steps.append(self._take(_step_of(record, number, record.id, picture)))
        return steps

    def follows(self, early_frame: Record, all_read: bool) -> bool:
        """Whether it comes right after the last step. `all_read` says that no record waits."""
        if "after" not in early_frame.meta:  # it begins an epoch
            return all_read and not self.is_past(early_frame)
        last = self.last
        return (
            last is not None
            and early_frame.epoch == last.epoch
            and early_frame.meta["after"] <= last.pts < early_frame.pts[0]
        )

    def is_past(self, early_frame: Record) -> bool:
        if self.last is None:
            return False
        if early_frame.epoch == self.last.epoch:
            return early_frame.pts[0] <= self.last.pts
        return early_frame.epoch < self.last.epoch  # not by their times, as the clock may have gone back

    def of_early_frame(self, early_frame: Record, after: str) -> list[WatchedStep]:
        """`after` is the last record that was read."""
        entry, steps = max(early_frame.meta["entry"], next_id(0, after), key=parse_id), []
        for pts, time_ns in early_frame.meta["unchanged"]:
            if self.last and self.last.epoch == early_frame.epoch and pts > self.last.pts:
                thinned = pts in early_frame.meta.get("thinned_pts", ())
                step = replace(self.last, entry=entry, pts=pts, time_ns=time_ns, resumed=False, thinned=thinned)
                steps.append(self._take(step))
        picture = self._picture(early_frame, 0, early_frame.meta["changed"][0] > 0 or self._owed)
        self._owed, self._seen_early = False, True
        return [*steps, self._take(_step_of(early_frame, 0, entry, picture))]
