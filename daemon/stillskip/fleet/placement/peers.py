"""The processes of one role in a fleet, and which cameras are whose."""

import os
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from blake3 import blake3

from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.figures import EVERY_S, tell
from stillskip.fleet.placement.members import Member, Members, Role
from stillskip.fleet.placement.share import Presence
from stillskip.fleet.store.config_store import Fleet

_CANDIDATES = 2  # of a camera: one works, and one is ready to


class Crew:
    def __init__(self, fleet: Fleet, role: Role, joins: bool = True) -> None:
        self._joins, self._tells = joins and not fleet.alone, joins
        self.fleet, self._member = fleet, Member(role, socket.gethostname())
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._presence = Presence(Members(fleet.connection, fleet.name), self.name)
        self.peers: tuple[str, ...] = ()
        self.figures: dict[str, Any] = {}  # of its work
        self._told_at = -EVERY_S
        self._token, self._ours = "", dict[str, bool]()

    def beat(self, problem: str | None = None) -> None:
        """Also follows the stored cameras. While Redis is away, all stays as it was."""
        with suppress(RedisUnavailable):
            self.fleet.sync()
            if self._tells and time.monotonic() - self._told_at >= EVERY_S:
                self._told_at, about = time.monotonic(), {"role": self._member.role, "problem": problem}
                tell(self.fleet.connection, self.fleet.name, self.name, about | self.figures)
            if not self._joins:
                return
            self._presence.beat(replace(self._member, problem=problem))
            if (token := self._presence.members_token) != self._token:
                members = self._presence.members.look().members
                peers = tuple(sorted(name for name, each in members.items() if each.role == self._member.role))
                self._ours, self.peers, self._token = self._ours if peers == self.peers else {}, peers, token

    def may_take(self, camera: str) -> bool:
        if len(self.peers) <= _CANDIDATES:
            return True
        if camera not in self._ours:
            ranked = sorted(self.peers, key=lambda name: rank(name, camera), reverse=True)
            self._ours[camera] = self.name in ranked[:_CANDIDATES]
        return self._ours[camera]

    def leave(self) -> None:
        with suppress(RedisUnavailable):
            tell(self.fleet.connection, self.fleet.name, self.name, None)
            if self._joins:
                self._presence.members.leave(self.name)


def rank(name: str, camera: str) -> str:
    """A camera goes to the process with the highest, so one that comes or goes moves only its own share."""
    return blake3(repr((name, camera)).encode()).hexdigest(16)
