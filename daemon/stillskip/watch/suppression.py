"""What stands between a high score and an alert: known false positives, and a second opinion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stillskip.config import Watch
from stillskip.incidents import Scene
from stillskip.incidents.false_positives import FalsePositive
from stillskip.units import NS
from stillskip.watch.steps import TokenFrame, WatchedStep
from stillskip.watch.verification import Opinion, second_opinion

_ASK_AGAIN_NS = 2 * NS  # after a no, and only about a new picture


@dataclass
class AlertFilter:
    """The checks on a high score: suppression of known false positives, and verification by another model."""

    false_positives: Callable[[], Sequence[FalsePositive]] = tuple
    picture_at: Callable[[int], bytes | None] = lambda time_ns: None
    _denied: dict[Watch, WatchedStep] = field(default_factory=dict)
    _last: tuple[TokenFrame, Scene] | None = None

    def scene(self, picture: TokenFrame) -> Scene:
        if self._last is None or self._last[0] is not picture:
            self._last = picture, Scene.of(picture.record, picture.step)
        return self._last[1]

    def is_false_positive(self, watch: Watch, step: WatchedStep, score: float) -> bool:
        own = (each for each in self.false_positives() if (each.question, each.zone) == (watch.question, watch.zone))
        return any(each.explains(self.scene(step.picture), score) for each in own)

    def opinion(self, watch: Watch, step: WatchedStep) -> Opinion:
        denied = self._denied.get(watch)
        if denied and (denied.picture is step.picture or 0 <= step.time_ns - denied.time_ns < _ASK_AGAIN_NS):
            return Opinion(False)
        if (opinion := second_opinion(watch, self.picture_at(step.time_ns))).agrees is False:
            self._denied[watch] = step
        return opinion
