"""What stands between a high score and an alert: known false positives, and a second opinion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stillskip.config import Watch
from stillskip.incidents import Scene
from stillskip.incidents.false_positives import FalsePositive
from stillskip.units import NS
from stillskip.watch.steps import TokenFrame, WatchedStep
from stillskip.watch.verification import Opinion, OpinionRequest

_ASK_AGAIN_S = 2.0  # after a no, and only about a new picture


@dataclass
class AlertFilter:
    """The checks on a high score: suppression of known false positives, and verification by another model."""

    false_positives: Callable[[], Sequence[FalsePositive]] = tuple
    picture_at: Callable[[int], bytes | None] = lambda time_ns: None
    patient: bool = True  # `opinion` waits for the answer
    _denied: dict[Watch, tuple[WatchedStep, int]] = field(default_factory=dict)  # with when to ask again
    _asked: dict[Watch, OpinionRequest] = field(default_factory=dict)
    _last: tuple[TokenFrame, Scene] | None = None

    def scene(self, picture: TokenFrame) -> Scene:
        if self._last is None or self._last[0] is not picture:
            self._last = picture, Scene.of(picture.record, picture.step)
        return self._last[1]

    def is_false_positive(self, watch: Watch, step: WatchedStep, score: float) -> bool:
        own = (each for each in self.false_positives() if (each.question, each.zone) == (watch.question, watch.zone))
        return any(each.explains(self.scene(step.picture), score) for each in own)

    def opinion(self, watch: Watch, step: WatchedStep, may_wait: bool) -> Opinion | None:
        """None while it is on its way. Call it again with the same step."""
        if watch in self._denied:
            denied, again_ns = self._denied[watch]
            if denied.picture is step.picture or denied.time_ns <= step.time_ns < again_ns:
                return Opinion(False)
        if watch not in self._asked:
            self._asked[watch] = OpinionRequest(watch, self.picture_at(step.time_ns))
        request = self._asked[watch]
        if (opinion := request.opinion(self.patient)) is None and may_wait:
            return None
        del self._asked[watch]
        if opinion and opinion.agrees is False:
            # No more often than it can answer, or the watch would fall ever further behind.
            self._denied[watch] = step, step.time_ns + round(max(_ASK_AGAIN_S, request.took_s) * NS)
        return opinion or Opinion(None, "it cannot keep up")

    def forget_denial(self, watch: Watch) -> None:
        """What it said no to is gone, so whatever comes next is asked about at once."""
        if watch.confirm:
            self._denied.pop(watch, None)
