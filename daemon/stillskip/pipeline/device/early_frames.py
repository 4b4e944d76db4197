"""Which steps of a watched camera go out at once, ahead of their clip: those with change, and the one after."""

from dataclasses import dataclass

from stillskip.pipeline.device.clips import EncodedStep
from stillskip.pipeline.messages import Stamp, StepPosition


@dataclass
class EarlyFrameSelector:
    """The choice of which of one run's steps go out early."""

    watched: bool = False

    def __post_init__(self) -> None:
        self._previous: EncodedStep | None = None
        self._after: float | None = None
        self._unchanged: list[Stamp] = []

    def place(self, step: EncodedStep, clip: list[EncodedStep]) -> StepPosition | None:
        """Call it for every step, with the clip that holds it. None if the step is not to be sent."""
        previous, self._previous = self._previous, step
        if previous is None or previous.stamps[0].epoch != step.stamps[0].epoch:
            previous, self._after, self._unchanged = None, None, []
        elif clip[0] is step or not self._unchanged:
            self._after, self._unchanged = previous.stamps[0].pts, []
        if not self.watched:
            self._unchanged = []
        elif previous is None or step.changed.any() or (previous.changed.any() and not step.stamps[0].thinned):
            unchanged, self._unchanged = self._unchanged, []
            return StepPosition(clip[0].stamps[0], self._after, unchanged)
        else:
            self._unchanged.append(step.stamps[0])
        return None
