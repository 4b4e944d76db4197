"""What the live pass and the passes over backlogs have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from stillskip.config import Watch
from stillskip.records import Reader, Span
from stillskip.records.coverage.watches import LAPSES, Lapse, Registration
from stillskip.watch import metrics
from stillskip.watch.alert_state import AlertState
from stillskip.watch.frame_selection import FrameSelector
from stillskip.watch.items import Outcome
from stillskip.watch.job import Job
from stillskip.watch.live.registrar import earlier_watches
from stillskip.watch.plan import WatchGroup
from stillskip.watch.state_store import AlertStateStore
from stillskip.watch.tracker import Tracker


@dataclass(frozen=True)
class OwnedWatches:
    """The watches of a group that this worker has, as they are registered."""

    group: WatchGroup
    registered: Sequence[Registration]
    announce: Callable[[str], None]  # takes the identity of a watch that has new alerts
    selector: FrameSelector  # it outlasts a live pass, so that a jump or an edit asks nothing again of a quiet scene

    def watch(self, identity: str) -> Watch:
        return next(self.group.watches[each.id] for each in self.registered if each.identity == identity)

    def tracker(
        self, job: Job, alert_states: Mapping[str, AlertState], reader: Reader, selector: FrameSelector
    ) -> Tracker:
        """For those that have a state there."""
        group, own = self.group, [each for each in self.registered if each.identity in alert_states]
        return Tracker(
            group.camera,
            {each.identity: group.watches[each.id] for each in own},
            alert_states,
            job.llm.read,
            scorer=job.context.scorer(group, reader, job.llm, patient=False),
            opinions=job.context.second_opinions(job.source, reader, patient=False),
            earlier={each.identity: earlier_watches(group, each) for each in own},
            selector=selector,
        )

    def commit(
        self, job: Job, state_store: AlertStateStore, states: Mapping[str, str], outcome: Outcome, reader: Reader
    ) -> None:
        """Stores the states with all that led up to them, and has the alerts sent."""
        context = job.context
        notes = [*(context.illustrated(alert, reader) for alert in outcome.alerts), *outcome.visits]
        spans: list[tuple[str, Span | Lapse]] = [*outcome.spans, *((LAPSES, each) for each in outcome.lapses)]
        for note in state_store.commit(states, notes, spans):
            if note["type"] != "visit":
                context.show(note)
        for identity in {note["watch"] for note in notes}:
            self.announce(identity)
        context.keep_scenes(outcome.scenes)
        metrics.STEPS.labels(job.source).inc(outcome.steps)
