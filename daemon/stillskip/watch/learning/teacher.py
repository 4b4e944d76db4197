"""What people do to teach one watch: mark a moment as missed, fit it to its marks, and put it back."""

import base64
import time
from dataclasses import dataclass, replace
from typing import Any

from stillskip.config import zone_camera
from stillskip.errors import ConfigError, Conflict, NotFound
from stillskip.incidents import IncidentService, Scene, picture_name
from stillskip.incidents.marks import Lesson, Mark
from stillskip.llm.understanding import Interpreter
from stillskip.records import Reader, Span, step_shown_at
from stillskip.units import NS, format_time
from stillskip.watch.alert_state import digest
from stillskip.watch.known import watch_named, watches_of
from stillskip.watch.learning.fitting import Figures, before_and_after, fitted_threshold, lowest_threshold
from stillskip.watch.scores.criteria import criteria_of, stream_of
from stillskip.watch.scores.scorer import QUIETED

_AROUND_NS = 2 * NS  # nobody knows the moment more exactly


@dataclass(frozen=True)
class Tuning:
    """What a watch has learned, or would learn."""

    right: int
    wrong: int
    missed: int
    given: float  # its own threshold
    learned: float | None  # the one in force, if it has been tuned
    fitted: float  # what its marks give now
    before: Figures
    after: Figures


class Teacher:
    """The marks and the lesson of one watch on one camera."""

    def __init__(
        self, incidents: IncidentService, reader: Reader, interpreter: Interpreter, camera: str, name: str
    ) -> None:
        """`name` is the watch's id, name or question."""
        self.incidents, self._reader, self.camera = incidents, reader, camera
        watches = watches_of(incidents, reader, camera)
        self.watch = watch_named(watches, name, camera, reader)
        if self.watch.reports_values:
            raise ConfigError("a watch with choices or a schema raises nothing, and so cannot learn from marks")
        self.criteria = criteria_of(interpreter, self.watch, list(watches.values()))
        self.source = zone_camera(camera, self.watch.zone)

    @property
    def marks(self) -> list[Mark]:
        return self.incidents.taught(self.camera).marks_on(self.criteria.topic)

    def _lesson(self) -> Lesson | None:
        return self.incidents.taught(self.camera).lesson_on(self.criteria.topic, self.watch.threshold)

    def _spans(self, since_ns: int | None = None, until_ns: int | None = None) -> list[Span]:
        return self._reader.scores(self.camera, **self.watch.scored_as, since=since_ns, until=until_ns)

    def _scene_at(self, time_ns: int) -> str | None:
        for record in self._reader.range(self.source, time_ns - 10**6, time_ns + 10**6):
            whole = self._reader.resolve(record)
            scene = Scene.of(whole, step_shown_at(record, whole, time_ns))
            return base64.b64encode(scene.dump()).decode()
        return None

    def mark_missed(self, time_ns: int, by: str) -> Mark:
        """It marks the step about then that came nearest to an alert without giving one."""
        if not (spans := self._spans(time_ns - _AROUND_NS, time_ns + _AROUND_NS)):
            raise NotFound(
                f"that watch has no score at {format_time(time_ns)}; if the video is stored, replay it first"
            )
        lesson = self._lesson()
        threshold = lesson.threshold if lesson else self.watch.raises_at
        below = [each for each in spans if float(each.reading) < threshold]
        span = max(below or spans, key=lambda each: (each.scorer == QUIETED, each.reading))
        step_ns = min(map(span.step_ns, range(span.steps)), key=lambda at_ns: abs(at_ns - time_ns))
        score, topic = None if span.scorer == QUIETED else float(span.reading), self.criteria.topic
        identity, scene = digest(self.camera, tuple(topic), step_ns), self._scene_at(step_ns)
        about: dict[str, Any] = topic._asdict() | {"name": self.watch.name, "score": score, "time_ns": step_ns}
        mark = Mark(identity, is_event=True, by=by, missed=True, scene=scene, **about)
        self.incidents.add_mark(self.camera, mark)
        if picture := self._reader.store.picture(self.source, step_ns):
            self.incidents.store.keep(picture_name(self.source, step_ns), picture.data)
        return mark

    def _revision(self) -> str | None:
        """Of the model that the newest mark was made with."""
        newest_first = sorted(self.marks, key=lambda mark: -mark.time_ns)
        return next((mark.cells.revision for mark in newest_first if mark.cells), None)

    def tuning(self) -> Tuning:
        """Marks count only if their scores compare: one model gave them, for this same plain form."""
        revision, given = self._revision(), self.watch.raises_at
        marks = [each for each in self.marks if each.looks_for and (not each.cells or each.cells.revision == revision)]
        lesson, lowest = self._lesson(), lowest_threshold(self._spans() if marks else ())
        right, wrong, missed = (sum(each.verdict == kind for each in marks) for kind in ("right", "wrong", "missed"))
        learned, fitted = lesson.threshold if lesson else None, fitted_threshold(marks, given, lowest)
        return Tuning(right, wrong, missed, given, learned, fitted, *before_and_after(self.criteria, marks, lowest))

    def _store(self, lesson: Lesson | None) -> None:
        part = self.criteria.topic.lesson_part
        self.incidents.fleet.annotate(lambda draft: draft.set(self.camera, part, vars(lesson) if lesson else None))

    def tune(self, by: str) -> Tuning:
        tuning = self.tuning()
        if not (tuning.right or tuning.wrong or tuning.missed):
            raise Conflict("that watch has no marks to learn from; mark incidents right or wrong, or moments as missed")
        stream = stream_of(self.watch)
        self._store(Lesson(tuning.fitted, self.watch.threshold, self._revision(), stream, by, time.time_ns()))
        return replace(tuning, learned=tuning.fitted)

    def put_back(self) -> Tuning:
        """Its marks stay."""
        self._store(None)
        return self.tuning()
