"""Which member runs which camera. Pure logic.

A camera stays where it is for as long as that member can have it. Members are filled in proportion to their capacity.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

Plan = dict[str, list[str]]
"""By member."""


@dataclass(frozen=True)
class Capacity:
    """What one daemon can take."""

    capacity: int
    unfit: Collection[str] = ()  # cameras that it cannot run


def plan(
    cameras: Sequence[str], offers: Mapping[str, Capacity], previous: Plan, movable: Callable[[str], bool]
) -> Plan:
    """A camera that nobody can take is left out. One that is not `movable` is not moved just to even out the load."""
    waiting, shares = dict.fromkeys(cameras), {}
    for member, offer in sorted(offers.items()):
        kept = [
            camera
            for camera in dict.fromkeys(previous.get(member, ()))
            if camera in waiting and camera not in offer.unfit
        ]
        shares[member] = kept[: offer.capacity]
        for camera in shares[member]:
            del waiting[camera]

    def fullness(member: str, more: int = 0) -> float:
        return (len(shares[member]) + more) / offers[member].capacity

    def with_room() -> list[str]:
        roomy = (member for member, share in shares.items() if len(share) < offers[member].capacity)
        return sorted(roomy, key=lambda member: fullness(member, 1))

    def hand_one_on(giver: str, takers: Sequence[str]) -> bool:
        for taker in takers:
            for camera in reversed(shares[giver]):
                if camera not in offers[taker].unfit and movable(camera):
                    shares[giver].remove(camera)
                    shares[taker].append(camera)
                    return True
        return False

    for camera in waiting:
        if not (roomy := with_room()):
            break
        taker = next((member for member in roomy if camera not in offers[member].unfit), None)
        # Those that are fit for it are full, but one of them may pass another camera on.
        fit = (member for member in shares if camera not in offers[member].unfit)
        if taker := taker or next((member for member in fit if hand_one_on(member, roomy)), None):
            shares[taker].append(camera)
    givers = [member for member, share in shares.items() if share]
    while givers:
        giver = max(givers, key=fullness)
        if not hand_one_on(giver, [member for member in with_room() if fullness(member, 1) < fullness(giver)]):
            givers.remove(giver)
    return shares
