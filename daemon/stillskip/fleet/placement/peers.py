"""The workers or archivers of a fleet, and which cameras are whose."""

import os
import socket
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stillskip.coord import ranked
from stillskip.errors import RedisUnavailable
from stillskip.fleet.placement.members import Member, Members, Role
from stillskip.fleet.store import ConfigStore

_CANDIDATES = 2  # of a camera: one works, and one is ready to


class Peers:
    """A worker's or an archiver's membership of its fleet, and its share of the cameras among its peers."""

    def __init__(self, fleet: ConfigStore, role: Role, pooled: bool = True) -> None:
        """Unless it is `pooled`, it has no peers, and may take any camera."""
        self.fleet, self._member = fleet, Member(role, socket.gethostname(), pooled=pooled and not fleet.alone)
        self.name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:6]}"
        self._members = Members(fleet.connection, fleet.name)
        self.names: tuple[str, ...] = ()
        self.stats: dict[str, Any] = {}  # of its work, for the console
        self._token, self._ours = "", dict[str, bool]()

    def heartbeat(self, problem: str | None = None) -> None:
        """Also follows the stored cameras. While Redis is away, all stays as it was."""
        with suppress(RedisUnavailable):
            self.fleet.sync()
            self._members.heartbeat(self.name, replace(self._member, problem=problem), stats=self.stats)
            if self._member.pooled and (token := self._members.last_heartbeat.members_token) != self._token:
                members = self._members.look().members.items()
                peers = tuple(sorted(name for name, each in members if each.pooled and each.role == self._member.role))
                self._ours, self.names, self._token = self._ours if peers == self.names else {}, peers, token

    def may_take(self, camera: str) -> bool:
        if len(self.names) <= _CANDIDATES:
            return True
        if camera not in self._ours:
            self._ours[camera] = self.name in ranked(self.names, camera)[:_CANDIDATES]
        return self._ours[camera]

    def leave(self) -> None:
        self._members.leave(self.name)
