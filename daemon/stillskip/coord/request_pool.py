"""Requests that any worker, or any archiver, may answer: an RPC to the least busy member of that role."""

import random
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from stillskip.coord.connection import Connection
from stillskip.coord.keys import common_key
from stillskip.coord.membership import Membership, parse_members
from stillskip.coord.rpc import Endpoint, NotAccepted, Payload, Unanswered
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.runtime import Service, release_memory

Handlers = Mapping[str, Callable[..., Iterator[Payload]]]
"""By the kind of request. Each takes the request's arguments, and yields the reply's parts."""
_HEARTBEAT_S, _ALIVE_S = 1.0, 5.0


class NobodyListens(StillskipError):
    """No process of that role is running with this archive."""


class RequestPool:
    """The processes of one role that answer requests about one archive. Any of them serves a caller that names none."""

    def __init__(self, connection: Connection, role: Literal["worker", "archiver"], archive_name: str | None) -> None:
        self._connection, self._role, self._archive = connection, role, archive_name
        self._servers = Membership(*(common_key("questions", f"{part}:{role}") for part in ("servers", "deadlines")))
        self._endpoint = Endpoint(connection)

    def request(self, kind: str, **arguments: Any) -> Generator[Payload, None, None]:
        """As `Endpoint.stream`."""
        _, servers = parse_members(self._connection.execute(self._servers.members()))
        able = [address for address, entry in servers.items() if self._archive in (None, entry["archive"])]
        for address in sorted(able, key=lambda address: (servers[address]["open"], random.random())):
            try:
                yield from self._endpoint.stream(address, {"do": kind, "arguments": arguments})
                return
            except NotAccepted:
                continue
            except Unanswered:
                raise Unanswered(f"the {self._role} went away before it had answered") from None
        raise NobodyListens(f"no {self._role} is running{' with this archive' if self._archive else ''}")

    def serve(self, handlers: Handlers, service: Service) -> None:
        """Joins the pool until the service stops."""
        endpoint = self._endpoint

        def answer(request: Payload) -> Iterator[Payload]:
            if request["do"] not in handlers:
                raise StillskipError("the process that took this is of an earlier version, which cannot do that")
            try:
                yield from handlers[request["do"]](**request["arguments"])
            finally:
                release_memory()

        def heartbeat() -> None:
            entry = {"archive": self._archive, "open": endpoint.open_requests}
            self._connection.execute(self._servers.heartbeat(endpoint.public_key, entry, _ALIVE_S))

        endpoint.serve(answer, at_once=2)
        service.repeat("request pool", heartbeat, _HEARTBEAT_S)

    def leave(self) -> None:
        with suppress(RedisUnavailable):
            self._connection.execute(self._servers.heartbeat(self._endpoint.public_key, None, _ALIVE_S))
