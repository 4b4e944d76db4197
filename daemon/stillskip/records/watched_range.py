"""Reads what a camera's watches have watched over one range of time."""

from stillskip.records.coverage.absences import FOR_EVER, Period
from stillskip.records.coverage.camera import joined
from stillskip.records.coverage.watches import LAPSES, Lapse, Progress, passes_of, registration_of, watched
from stillskip.records.stores.base import Store


class WatchedRange:
    """One camera over a range of time. Coverage goes through every record, so it is read once for all its watches."""

    def __init__(self, store: Store, camera: str, since_ns: int | None, until_ns: int | None) -> None:
        self._store, self._camera, self._since_ns, self._until_ns = store, camera, since_ns, until_ns
        # Read before the coverage, which then reaches at least as far as the watches have.
        self.states = store.watch_states(camera)
        self._coverage: dict[str, list[Period]] = {}

    def coverage(self, zone: str | None = None) -> list[Period]:
        source = f"{self._camera}.{zone}" if zone else self._camera
        if source not in self._coverage:
            self._coverage[source] = self._store.coverage(source, self._since_ns, self._until_ns)
        return self._coverage[source]

    def watched(self, watch: str) -> list[Period]:
        """`watch` is its id, its name or its question."""
        if (registered := registration_of(self.states, watch)) is None:
            periods = self.coverage()
            return [Period("unwatched", periods[0].since_ns, periods[-1].until_ns, "no_worker")] if periods else []
        coverage = joined(self.coverage(registered.zone), registered.since_ns, FOR_EVER)
        passes = list(map(Progress.parse, passes_of(self.states, registered.identity).values()))
        lapses = map(Lapse.parse, self._store.notes(self._camera, LAPSES))
        return watched(coverage, passes, [each for each in lapses if each.watch == registered.identity])
