"""When a watch asks another model for a second opinion, and how long it goes by a no."""

from collections.abc import Callable
from dataclasses import dataclass, field

from stillskip.config import Watch
from stillskip.units import NS
from stillskip.watch.scores.criteria import Criteria
from stillskip.watch.steps import WatchedStep
from stillskip.watch.verification import Opinion, OpinionRequest

_ASK_AGAIN_S = 2.0  # after a no, and only about a new picture


def _to_confirm(criteria: Criteria) -> Watch:
    """With a question to which yes agrees. The other model sees only the watch's own picture."""
    watch = criteria.watch
    if not (watch.negate or watch.also):
        return watch
    own = (part for part in criteria.parts if part.zone == watch.zone)
    answers = "\n".join(f"{part.question.text} {'No' if part.negate else 'Yes'}." for part in own)
    return watch.model_copy(update={"question": f"{answers}\nAre all of those answers right?"})


@dataclass
class SecondOpinions:
    """One camera's requests to its watches' `confirm` servers."""

    picture_at: Callable[[int], bytes | None] = lambda time_ns: None
    patient: bool = True  # `opinion` waits for the answer
    _denied: dict[Watch, tuple[WatchedStep, int]] = field(default_factory=dict)  # with when to ask again
    _asked: dict[Watch, OpinionRequest] = field(default_factory=dict)

    def opinion(self, criteria: Criteria, step: WatchedStep, may_wait: bool) -> Opinion | None:
        """None while it is on its way. Call it again with the same step."""
        watch = criteria.in_force
        if watch in self._denied:
            denied, again_ns = self._denied[watch]
            if denied.picture is step.picture or denied.time_ns <= step.time_ns < again_ns:
                return Opinion(False)
        if watch not in self._asked:
            self._asked[watch] = OpinionRequest(_to_confirm(criteria), self.picture_at(step.time_ns))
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
