"""From the model's readings of a frame to a watch's score, with its conditions and all that people have taught it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stillskip.config import RAISE_AT, Watch
from stillskip.config.watch import CLEAR_SHARE
from stillskip.incidents import Scene
from stillskip.incidents.marks import Mark, Taught
from stillskip.incidents.scenes import ALIKE
from stillskip.llm.readings import Question
from stillskip.llm.scoring import is_small, logit, of_condition, probability
from stillskip.records import Reading, Record
from stillskip.watch.alert_state import digest
from stillskip.watch.scores.criteria import Criteria, Criterion, criteria_of
from stillskip.watch.steps import TokenFrame, WatchedStep

QUIETED = "marked wrong"
"""The scorer of a step that a watch was kept quiet for. Its score is stored as 0."""
_SURER = 1.5  # log-odds by which a score may be above the wrong ones

Readings = Mapping[Question, Reading | None]
Elsewhere = Callable[[str | None, Question, WatchedStep], TokenFrame | None]
"""The frame that another zone of the camera had at a step, with its reading. It may raise `Undecided`."""


class Scored(NamedTuple):
    """A watch's reading of a step, and what made it."""

    reading: Reading | None
    scorer: str
    unwatched: str | None = None  # why it has no reading, where its own frame is not the cause


def is_known_to_be_wrong(criteria: Criteria, marks: Sequence[Mark], scene: Scene, score: float) -> bool:
    """Only if the frame holds nothing but what wrong marks have shown, so that no new kind of event can be.

    For an absence, one mark must show all of it: the empty parts of several would add up to the event itself.
    """
    wrong = [each.cells for each in marks if each.cells and not each.is_event]
    if not wrong or not criteria.is_in_one_zone:  # a scene says nothing of another zone
        return False
    distance = scene.distance(wrong) if criteria.is_about_presence else min(scene.distance([each]) for each in wrong)
    nearest_event = min((scene.distance([each.cells]) for each in marks if each.cells and each.is_event), default=2)
    surest = max(each.score or 0 for each in marks if not each.is_event)
    return distance <= ALIKE and distance < nearest_event and logit(score) <= logit(surest) + _SURER


class WatchScorer:
    """The scorer of one camera's watches."""

    def __init__(
        self,
        understand: Callable[[Watch], Criteria] = lambda watch: criteria_of(None, watch),
        taught: Callable[[], Taught] = Taught,
        elsewhere: Elsewhere = lambda zone, question, step: None,
    ) -> None:
        self._understand, self._taught, self._elsewhere = understand, taught, elsewhere
        self._criteria: dict[Watch, Criteria] = {}
        self._last: tuple[TokenFrame, Scene] | None = None

    def criteria(self, watch: Watch) -> Criteria:
        if watch not in self._criteria:
            self._criteria[watch] = self._understand(watch)
        return self._criteria[watch]

    def problem(self, watch: Watch, record: Record) -> str | None:
        """Why it cannot be relied on. A model that is not small may well manage a question that we do not know."""
        criteria = self.criteria(watch)
        return criteria.problem if is_small(record) or not criteria.parts else None

    def scene(self, picture: TokenFrame) -> Scene:
        if self._last is None or self._last[0] is not picture:
            self._last = picture, Scene.of(picture.record, picture.step)
        return self._last[1]

    def _threshold(self, criteria: Criteria | None, given: float | None, record: Record) -> float:
        lesson = self._taught().lesson_on(criteria.topic, given) if criteria else None
        return lesson.threshold if lesson and lesson.revision in (None, record.meta["revision"]) else given or RAISE_AT

    def threshold(self, watch: Watch, record: Record) -> float:
        return self._threshold(self.criteria(watch), watch.threshold, record)

    def name(self, watch: Watch, model_scorer: str) -> str:
        """The same only for stored scores that it would give again."""
        criteria, taught = self.criteria(watch), self._taught()
        members = [
            (
                taught.lesson_on(part.member.topic, part.threshold),
                [mark.part for mark in taught.marks_on(part.member.topic)],
            )
            for part in criteria.parts
            if part.member
        ]
        others = [(part.zone, part.threshold) for part in criteria.parts] if len(criteria.parts) > 1 else []
        return f"{model_scorer}, {digest(criteria.topic.looks_for, others, members)[:8]}"

    def _is_quieted(self, criteria: Criteria, picture: TokenFrame, score: float) -> bool:
        marks = self._taught().marks_on(criteria.topic)
        return bool(marks) and is_known_to_be_wrong(criteria, marks, self.scene(picture), score)

    def _of_part(self, watch: Watch, part: Criterion, picture: TokenFrame, score: float, blind: str | None) -> float:
        """On the watch's own scale, where the part's threshold lies at the watch's."""
        score = of_condition(score, part.negate, blind)
        if part.member and self._is_quieted(part.member, picture, score):
            return 0.0
        own_threshold = self._threshold(part.member, part.threshold, picture.record)
        shift = logit(watch.raises_at) - logit(own_threshold)
        return round(probability(logit(score) + shift) if shift else score, 4)

    def _weakest(self, watch: Watch, step: WatchedStep, readings: Readings) -> Scored:
        """Other zones are looked at only while all else holds."""
        parts = sorted(self.criteria(watch).parts, key=lambda part: part.zone != watch.zone)
        clears_below = self.threshold(watch, step.picture.record) * CLEAR_SHARE
        name, scores = self.name(watch, step.picture.scorer), list[float]()
        for part in parts:
            is_own = part.zone == watch.zone
            if not is_own and min(scores, default=1) < clears_below:
                break
            if (picture := step.picture if is_own else self._elsewhere(part.zone, part.question, step)) is None:
                return Scored(None, name, "other_zone")
            reading = (readings if is_own else picture.readings)[part.question]
            if not isinstance(reading, float):
                return Scored(reading, name)
            scores.append(self._of_part(watch, part, picture, reading, step.blind))
        return Scored(min(scores), name) if scores else Scored(None, name, "question")

    def score(self, watch: Watch, step: WatchedStep, readings: Readings, known: Reading | None) -> Scored:
        """`known` is a stored reading, which need not be made again. Such a one comes back without a scorer."""
        scored = self._weakest(watch, step, readings) if known is None else Scored(known, "")
        reading, clears_below = scored.reading, self.threshold(watch, step.picture.record) * CLEAR_SHARE
        if not isinstance(reading, float) or reading < clears_below:
            return scored
        return Scored(0.0, QUIETED) if self._is_quieted(self.criteria(watch), step.picture, reading) else scored
