"""The job of one camera's watches. It follows their edits, and who owns them."""

import time
from collections.abc import Callable
from functools import partial

from stillskip.config import Watch, zone_camera
from stillskip.records.coverage.watches import BACKLOG, Registration
from stillskip.runtime import Scheduler
from stillskip.watch.frame_selection import FrameSelector
from stillskip.watch.job import IDLE_S, Job, WorkerContext
from stillskip.watch.live.deliveries import Deliveries
from stillskip.watch.live.feeder import FellBehind, Pace
from stillskip.watch.live.late_job import LateJob
from stillskip.watch.live.live_pass import LivePass
from stillskip.watch.live.owned import OwnedWatches
from stillskip.watch.live.registrar import Registrar
from stillskip.watch.notices import Notices
from stillskip.watch.plan import WatchGroup
from stillskip.watch.worker_assignment import WorkerTrouble

_RETRY_QUESTIONS_S = 600  # the model that understands them may have been out of reach


class WatchJob(Job):
    """The job that runs the watches of one camera's whole picture, or of one zone."""

    kind = "watch"

    def __init__(
        self,
        context: WorkerContext,
        planned: Callable[[], WatchGroup],
        deliveries: Deliveries,
        late: Scheduler,
        crowded: Callable[[], bool],
        from_start: bool,
    ) -> None:
        """`planned` gives its group as it is now. `from_start` is for a camera that came after the worker did."""
        self.planned, self.group = planned, planned()
        camera, zone = self.group.camera, self.group.zone
        super().__init__(
            context, zone_camera(camera, zone), Notices(context.store.connection, camera, context.show, zone)
        )
        self.tasks = frozenset(self.group.watches)  # the worker keeps them up to date, as it signs up for them
        self.registered: dict[str, Registration] = {}  # those that it owns, by id
        self._is_empty = False  # it has no watch, and nothing is left of any
        self._deliveries, self._from_start = deliveries, from_start
        self._late = LateJob(context, self.source, self.notices, late, crowded)
        self._basis: object = None  # of the pass
        self._pass: LivePass | None = None
        self._known: dict[str, Watch] = {}  # by id, until nothing is left of it
        self._taken_up_at = 0.0
        self._selector = FrameSelector()
        self._pace, self._counted, self._behind = Pace(), False, False

    def _present_basis(self) -> tuple[WatchGroup, frozenset[str], frozenset[str] | None]:
        """Its group, the watches that it owns, and those that only other workers have."""
        group, share = self.planned(), self.context.assignment.share(self.source)
        owned = share.owned if share else frozenset()
        return group, owned.intersection(group.watches), share.shared.difference(group.watches) if share else None

    @property
    def outdated(self) -> bool:
        return self._basis != self._present_basis()

    @property
    def is_finished(self) -> bool:
        return self._is_empty and not self.outdated

    def troubles(self) -> list[WorkerTrouble]:
        live, troubles = self._pass, [*super().troubles(), *self._late.troubles()]
        if live is None:
            return troubles
        troubles += [WorkerTrouble("question", problem, (stored_id,)) for stored_id, problem in live.problems().items()]
        return [*troubles, WorkerTrouble(live.blind, "", tuple(self.registered))] if live.blind else troubles

    def reset(self) -> None:
        self._basis = self._pass = self.position = None

    def _register(self, registrar: Registrar, group: WatchGroup, owned: frozenset[str]) -> None:
        camera, deliveries = group.camera, self._deliveries
        is_lost = any(name in self._known and name not in registrar.registered for name in group.watches)
        registrar.add_missing(self._from_start or is_lost)  # if Redis has lost a watch, what it still has came since
        self._known |= group.watches
        removed = registrar.gone if group.origin else []  # a command line speaks for its own watches only
        for registration in removed:
            registrar.remove(registration)
        registrar.commit()
        for registration in removed:
            deliveries.retire(camera, registration, list(self._known.values()))
        self._known = {name: watch for name, watch in self._known.items() if name in registrar.registered}
        for stored_id in owned:
            registrar.revise(
                stored_id, deliveries.route(camera, registrar.registered[stored_id], group.watches[stored_id])
            )
        registrar.commit()
        kept = {registrar.registered[stored_id].identity for stored_id in owned} | {each.identity for each in removed}
        for identity in {each.identity for each in self.registered.values()} - kept:
            deliveries.release(camera, identity)
        self.registered = {stored_id: registrar.registered[stored_id] for stored_id in sorted(owned)}
        self.group, self.begun, self._from_start = group, True, False
        self._is_empty = not group.watches and not registrar.going

    def _take_up(self) -> None:
        self.reset()
        self._taken_up_at = time.monotonic()
        # In this order, or a watch that another worker has only just registered would look removed.
        states = self.context.store.watch_states(self.group.camera)
        self.context.incidents.fleet.sync()
        group, owned, shared = basis = self._present_basis()
        if shared is None:  # it cannot yet tell a removed watch from another worker's
            return
        registrar = Registrar(self.context, group, states, shared, self._known)
        self._register(registrar, group, owned)
        announce = partial(self._deliveries.wake, group.camera)
        watches = OwnedWatches(group, list(self.registered.values()), announce, self._selector)
        if owned:
            self._pass = LivePass(self, watches, registrar.states, self._pace, not self._counted, self._behind)
            self._counted = True
        self._basis, self._behind, self._late.watches = basis, False, watches if owned else None
        if any(name.startswith(BACKLOG) for name in states):
            self._late.wake()

    def work(self) -> float | None:
        is_retry_due = (
            time.monotonic() - self._taken_up_at > _RETRY_QUESTIONS_S and self._pass and self._pass.problems()
        )
        if self.outdated or is_retry_due:
            self._take_up()
        if (live := self._pass) is None:
            return IDLE_S
        try:
            live.feed()
        except FellBehind:
            self.reset()
            self._behind = True
            return 0.05
        if live.has_work:
            self.context.incidents.fleet.sync()  # so that no step is judged by rules that had ended when it was read
            if self.outdated:
                return 0
            live.judge()
        if live.settled:
            live.settled = False
            self._late.wake()
        self.position = live.position
        return live.next_turn_s

    def leave(self) -> None:
        self._late.stopping.set()
        if self._pass:
            self._pass.leave()
        super().leave()
