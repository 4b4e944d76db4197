"""A daemon's place in a fleet: its name, its beat, its share of the cameras, and its turn at making the plan."""

import fcntl
import hashlib
import itertools
import socket
import uuid
from pathlib import Path
from typing import IO

import structlog

from stillskip.errors import StillskipError
from stillskip.fleet.placement.members import Member, Members
from stillskip.fleet.placement.planner import Offer, plan
from stillskip.fleet.store.config_store import Fleet
from stillskip.fleet.store.layers import is_movable

log = structlog.get_logger()


def take_slot(folder: Path) -> tuple[int, str, IO[str]]:
    """A number among the daemons that share a state folder, a name that outlasts a restart, and the lock on both."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        for slot in itertools.count():
            file = (folder / f"member-{slot}").open("a+")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                continue
            file.seek(0)
            if not (token := file.read(6)):
                print(token := uuid.uuid4().hex[:6], file=file, flush=True)
            return slot, f"{socket.gethostname()}-{token}", file
    except OSError as error:
        raise StillskipError(f"cannot use the state folder {folder}: {error.strerror}; set state_dir") from None
    raise AssertionError


class Presence:
    """Keeps a process among the members. What it says of itself is sent only when Redis lacks that."""

    def __init__(self, members: Members, name: str) -> None:
        self.members, self.name, self._digest = members, name, ""
        self.members_token = self.plan_token = self.made_for = ""

    def beat(self, member: Member, running: list[str] | None = None) -> None:
        about = member.dump()
        digest = hashlib.sha1(about.encode()).hexdigest()
        for _ in range(2):
            known = digest == self._digest
            beat = self.members.beat(self.name, "=" if known else about, None if known else running)
            self._digest = beat.own_digest
            if digest == self._digest:
                break
        self.members_token, self.plan_token, self.made_for = beat.members_token, beat.plan_token, beat.made_for


class Seat:
    """One thread at a time uses it."""

    def __init__(self, fleet: Fleet, name: str) -> None:
        self._fleet, self._note = fleet, f"share {fleet.name} {name}"
        self.presence = Presence(Members(fleet.connection, fleet.name), name)
        self.share: list[str] = (fleet.disk and fleet.disk.recall(self._note)) or []
        self._followed = ""

    def _basis(self, members_token: str) -> str:
        return f"{members_token} {self._fleet.active_digest:x}"

    @property
    def settled(self) -> bool:
        """The plan is for the members and the cameras that there are."""
        return self.presence.made_for == self._basis(self.presence.members_token)

    def beat(self, member: Member) -> None:
        presence = self.presence
        presence.beat(member, self.share)
        if not self.settled and self._make_plan():
            presence.beat(member, self.share)
        if presence.plan_token not in ("", self._followed):
            self._follow(presence.members.share(presence.name))
            self._followed = presence.plan_token

    def _make_plan(self) -> bool:
        fleet, members, name = self._fleet, self.presence.members, self.presence.name
        if (turn := members.take_turn(name)) is None:
            return False
        fleet.sync()
        basis, cameras = self._basis(turn.members_token), fleet.active
        daemons = {name: each for name, each in turn.layout.members.items() if each.role == "daemon"}
        offers = {name: Offer(each.capacity, each.unfit) for name, each in daemons.items() if not each.leaving}
        shares = plan(cameras, offers, turn.layout.plan, lambda camera: is_movable(fleet.documents[camera]))
        placed = {camera for share in shares.values() for camera in share}
        # What nobody else can take stays with a member that leaves, for as long as that lasts.
        for leaver in daemons.keys() - offers.keys():
            shares[leaver] = sorted(set(turn.layout.plan.get(leaver, ())) & set(cameras) - placed)
        members.write_plan(name, turn, basis, shares)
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
