"""A daemon's place in a fleet: its name, its heartbeat, its share of the cameras, and making the plan."""

import socket
import uuid
from pathlib import Path
from typing import IO

from stillskip.errors import StillskipError
from stillskip.fleet.placement.members import Measured, Member, Members
from stillskip.fleet.placement.planner import Capacity, plan
from stillskip.fleet.store import ConfigStore
from stillskip.fleet.store.layers import is_movable
from stillskip.runtime import lock_file, log


def take_slot(folder: Path) -> tuple[int, str, IO[str]]:
    """A number among the daemons that share a state folder, a name that outlasts a restart, and the lock on both."""
    slot = 0
    while (file := lock_file(folder / f"member-{slot}")) is None:
        slot += 1
    try:
        file.seek(0)
        if not (token := file.read(6)):
            print(token := uuid.uuid4().hex[:6], file=file, flush=True)
    except OSError as error:
        raise StillskipError(f"cannot use the state folder {folder}: {error.strerror}; set state_dir") from None
    return slot, f"{socket.gethostname()}-{token}", file


class Placement:
    """One thread at a time uses it."""

    def __init__(self, fleet: ConfigStore, name: str) -> None:
        self._fleet, self._note = fleet, f"share {fleet.name} {name}"
        self.name, self.members = name, Members(fleet.connection, fleet.name)
        self.share: list[str] = (fleet.disk and fleet.disk.recall(self._note)) or []
        self._followed = ""

    def _basis(self, members_token: str) -> str:
        return f"{members_token} {self._fleet.active_digest:x}"

    @property
    def settled(self) -> bool:
        """The plan is for the members and the cameras that there are."""
        return self.members.last_heartbeat.made_for == self._basis(self.members.last_heartbeat.members_token)

    def heartbeat(self, member: Member, measured: Measured | None = None) -> None:
        self.members.heartbeat(self.name, member, self.share, None if measured is None else vars(measured))
        if not self.settled and self._make_plan():
            self.members.heartbeat(self.name, member, self.share)
        if (plan_token := self.members.last_heartbeat.plan_token) not in ("", self._followed):
            self._follow(self.members.share(self.name))
            self._followed = plan_token

    def _make_plan(self) -> bool:
        fleet, members, name = self._fleet, self.members, self.name
        if (planning := members.begin_planning(name)) is None:
            return False
        fleet.sync()
        basis, cameras = self._basis(planning.members_token), fleet.active
        daemons = {name: each for name, each in planning.layout.members.items() if each.role == "daemon"}
        offers = {
            name: Capacity(daemons[name].capacity, daemons[name].unfit, measured.loads, measured.cell_s)
            for name, measured in members.measured(list(daemons)).items()
            if not daemons[name].leaving
        }
        shares = plan(cameras, offers, planning.layout.plan, lambda camera: is_movable(fleet.documents[camera]))
        placed = {camera for share in shares.values() for camera in share}
        # What nobody else can take stays with a member that leaves, for as long as that lasts.
        for leaver in daemons.keys() - offers.keys():
            shares[leaver] = sorted(set(planning.layout.plan.get(leaver, ())) & set(cameras) - placed)
        members.write_plan(name, planning, basis, shares)
        if offers and (unplaced := [camera for camera in cameras if camera not in placed]):
            log.error("no member can take these cameras", count=len(unplaced), cameras=unplaced[:10])
        return True

    def _follow(self, share: list[str]) -> None:
        if share == self.share:
            return
        self.share = share
        try:
            if self._fleet.disk:
                self._fleet.disk.remember(self._note, share)
        except StillskipError as error:
            log.error(str(error))
