"""Which member runs which camera. Pure logic.

A camera stays where it is for as long as that member can have it. Members with little load are filled in proportion to
their capacity, and the others by their measured load.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

Plan = dict[str, list[str]]
"""By member."""

FULL = 0.8  # a load from which bursts of movement are thinned
_LIGHT = 0.25  # one that does not count against a member
_HEAVY = 0.5  # one that is worth moving a camera for,
_WORTH_A_MOVE = 0.15  # if the member that takes it stays this much lighter. Less would follow every passing scene.


@dataclass(frozen=True)
class Capacity:
    """What one daemon can take, and what it has measured."""

    capacity: int
    unfit: Collection[str] = ()  # cameras that it cannot run
    loads: Mapping[str, float] = field(default_factory=dict)  # by camera, its share of this daemon
    cell_s: float | None = None  # that its tower takes for a cell, which compares it with the others


class _Planner:
    """A plan in the making."""

    def __init__(self, offers: Mapping[str, Capacity], movable: Callable[[str], bool]) -> None:
        self._offers, self._movable = offers, movable
        self.shares: Plan = {member: [] for member in sorted(offers)}
        self._loads = dict.fromkeys(offers, 0.0)
        usual_cell_s = fmean([offer.cell_s for offer in offers.values() if offer.cell_s] or [1])
        self._cell_s = {member: offer.cell_s or usual_cell_s for member, offer in offers.items()}
        # In cells a second, so that it holds on any member. A camera that nobody has measured is like the others.
        self._work = {
            camera: load / self._cell_s[member]
            for member, offer in offers.items()
            for camera, load in offer.loads.items()
        }
        self._usual_work = fmean(self._work.values() or [0])

    def _load_of(self, camera: str, member: str) -> float:
        return self._work.get(camera, self._usual_work) * self._cell_s[member]

    def _load_with(self, camera: str, member: str) -> float:
        return self._loads[member] + self._load_of(camera, member)

    def _fullness(self, member: str, more: int = 0) -> float:
        return (len(self.shares[member]) + more) / self._offers[member].capacity

    def _with_room(self) -> list[str]:
        roomy = (member for member, share in self.shares.items() if len(share) < self._offers[member].capacity)
        return sorted(roomy, key=lambda member: (self._fullness(member, 1), self._loads[member]))

    def give(self, camera: str, member: str) -> None:
        self._loads[member] = self._load_with(camera, member)
        self.shares[member].append(camera)

    def _hand_one_on(self, giver: str, takers: Sequence[str], suits: Callable[[str, str], bool]) -> bool:
        """The latest of the giver's cameras that `suits` a taker."""
        for taker in takers:
            for camera in reversed(self.shares[giver]):
                if camera not in self._offers[taker].unfit and suits(camera, taker) and self._movable(camera):
                    self.shares[giver].remove(camera)
                    self._loads[giver] -= self._load_of(camera, giver)
                    self.give(camera, taker)
                    return True
        return False

    def place(self, camera: str) -> None:
        if not (roomy := self._with_room()):
            return
        able = [member for member in roomy if camera not in self._offers[member].unfit]
        taker = min(able, key=lambda member: max(_LIGHT, self._load_with(camera, member)), default=None)
        # Those that are fit for it are full, but one of them may pass another camera on.
        fit = (member for member in self.shares if camera not in self._offers[member].unfit)
        if taker := taker or next((each for each in fit if self._hand_one_on(each, roomy, lambda *_: True)), None):
            self.give(camera, taker)

    def _relieve(self, giver: str) -> bool:
        def suits(camera: str, taker: str) -> bool:
            helps = self._load_of(camera, giver) >= self._loads[giver] / len(self.shares[giver]) / 2
            return helps and self._load_with(camera, taker) + _WORTH_A_MOVE < self._loads[giver]

        takers = [member for member in self._with_room() if self._loads[member] + _WORTH_A_MOVE < self._loads[giver]]
        return self._loads[giver] > _HEAVY and self._hand_one_on(
            giver, sorted(takers, key=self._loads.__getitem__), suits
        )

    def _share_out(self, giver: str) -> bool:
        def suits(camera: str, taker: str) -> bool:
            return self._load_with(camera, taker) <= max(_LIGHT, self._loads[giver] - self._load_of(camera, giver))

        takers = [member for member in self._with_room() if self._fullness(member, 1) < self._fullness(giver)]
        return self._hand_one_on(giver, takers, suits)

    def even_out(self) -> None:
        """First the loads, and then the counts, as far as that burdens nobody."""
        for weight, hand_on in ((self._loads.__getitem__, self._relieve), (self._fullness, self._share_out)):
            givers = [member for member, share in self.shares.items() if share]
            while givers:
                if not hand_on(giver := max(givers, key=weight)):
                    givers.remove(giver)


def plan(
    cameras: Sequence[str], offers: Mapping[str, Capacity], previous: Plan, movable: Callable[[str], bool]
) -> Plan:
    """A camera that nobody can take is left out. One that is not `movable` is not moved just to even out the load."""
    planner, waiting = _Planner(offers, movable), dict.fromkeys(cameras)
    for member, offer in sorted(offers.items()):
        earlier = dict.fromkeys(previous.get(member, ()))
        for camera in [each for each in earlier if each in waiting and each not in offer.unfit][: offer.capacity]:
            planner.give(camera, member)
            del waiting[camera]
    for camera in waiting:
        planner.place(camera)
    planner.even_out()
    return planner.shares
