"""Requests that any worker or archiver may answer, through a Redis stream. The answer comes back in parts."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import redis
import structlog

from stillskip import errors
from stillskip.coord.connection import Connection
from stillskip.coord.keys import common_key
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.records.archive import archive_name
from stillskip.redact import scrub
from stillskip.runtime.process import release_memory

log = structlog.get_logger()

Role = Literal["worker", "archiver"]
Part = dict[str, Any]
Handler = Callable[..., Iterator[Part]]

_ALIVE_MS = 10_000
_WAITING, _QUEUE_S = 64, 600.0  # the most requests, and the longest, that wait for their turn
_GROUP = "answering"

# Keys: the answer, the mark that it is wanted. Returns 0 if nobody waits for it any more.
_REPLY = f"""#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[2]) == 0 then return 0 end
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], {6 * _ALIVE_MS})
return 1
"""
# Keys: the stream, the mark that somebody listens, the mark that it is wanted.
_SEND = f"""#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[2]) == 0 then return 'nobody' end
if redis.call('XLEN', KEYS[1]) >= {_WAITING} then return 'busy' end
redis.call('SET', KEYS[3], 1, 'PX', {_ALIVE_MS})
redis.call('XADD', KEYS[1], '*', 'data', ARGV[1])
return 'sent'
"""


class NobodyListens(StillskipError):
    """No process of that role is running with this archive."""


def _key(part: str) -> str:
    return common_key("questions", part)


def _stream(role: Role, archive: str | None) -> str:
    return _key(f"{role}:{archive_name(archive)}")


def request(
    connection: Connection, role: Role, archive: str | None, kind: str, **arguments: Any
) -> Generator[Part, None, None]:
    """Raises what the handler there raised. An empty part comes every few seconds while it waits."""
    number, stream = uuid.uuid4().hex, _stream(role, archive)
    answer, wanted, listening = _key(f"answer:{number}"), _key(f"wanted:{number}"), f"{stream}:listening"
    nobody = NobodyListens(f"no {role} is running{' with this archive' if archive else ''}")
    data = json.dumps({"id": number, "kind": kind, "arguments": arguments})
    if (outcome := connection.run(_SEND, [stream, listening, wanted], [data])) != b"sent":
        raise nobody if outcome == b"nobody" else StillskipError(f"{_WAITING} requests are waiting; try again later")
    taken, heard_at = False, time.monotonic()
    try:
        while True:
            with connection.use() as client:
                client.set(wanted, 1, px=_ALIVE_MS)
                popped = client.blpop([answer], 2)
                if not (popped or taken or client.exists(listening)):
                    raise nobody
            if popped:
                taken, heard_at = True, time.monotonic()
            elif time.monotonic() - heard_at > (2 * _ALIVE_MS / 1000 if taken else _QUEUE_S):
                raise StillskipError(f"the {role} went away before it had answered" if taken else f"no {role} had time")
            reply = json.loads(popped[1]) if popped else {}
            if "error" in reply:
                raise getattr(errors, reply["kind"], StillskipError)(reply["error"])
            if reply.get("end"):
                return
            yield reply.get("part", {})
    finally:
        with suppress(RedisUnavailable), connection.use() as client:
            client.delete(wanted, answer)


class Service:
    """One that has an archive also takes the requests of those who name none."""

    def __init__(
        self, connection: Connection, role: Role, archive: str | None, handlers: Mapping[str, Handler]
    ) -> None:
        self._connection, self._handlers = connection, handlers
        self._streams = list({_stream(role, archive), _stream(role, None)})
        self._in_hand: set[str] = set()

    def _reply(self, number: str, **reply: Any) -> bool:
        keys = [_key(f"answer:{number}"), _key(f"wanted:{number}")]
        return bool(self._connection.run(_REPLY, keys, [json.dumps(reply)]))

    def _answer(self, number: str, kind: str, arguments: dict[str, Any]) -> None:
        try:
            if kind not in self._handlers:
                raise StillskipError("the process that took this is of an earlier version, which cannot do that")
            if self._reply(number) and all(self._reply(number, part=p) for p in self._handlers[kind](**arguments)):
                self._reply(number, end=True)
        except StillskipError as error:
            self._reply(number, error=scrub(str(error)), kind=type(error).__name__)
        except Exception as error:  # whatever it is, the next request deserves its turn
            log.exception("a request failed unexpectedly", kind=kind)
            self._reply(number, error=f"it failed with {type(error).__name__}; see the log there", kind="")

    def _take(self) -> list[dict[str, Any]]:
        with self._connection.use() as client:
            try:
                found = client.xreadgroup(_GROUP, "any", dict.fromkeys(self._streams, ">"), 1, 2000, noack=True)
            except redis.ResponseError:  # Redis has not got the group
                for stream in self._streams:
                    with suppress(redis.ResponseError):
                        client.xgroup_create(stream, _GROUP, "0", mkstream=True)
                time.sleep(0.1)
                return []
            entries = [(stream, *entry) for stream, own in found or () for entry in own]
            for stream, entry, _ in entries:
                client.xdel(stream, entry)
        return [json.loads(fields[b"data"]) for _, _, fields in entries]

    def _work(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                for each in self._take():
                    self._in_hand.add(each["id"])
                    try:
                        self._answer(each["id"], each["kind"], each["arguments"])
                    finally:
                        self._in_hand.discard(each["id"])
                        release_memory()
            except (RedisUnavailable, ValueError, KeyError, TypeError):  # the last three are not requests of ours
                stopping.wait(1)

    def run(self, stopping: threading.Event, at_once: int = 2) -> None:
        for _ in range(at_once):
            threading.Thread(target=self._work, args=[stopping], name="requests", daemon=True).start()
        while not stopping.is_set():
            with suppress(RedisUnavailable), self._connection.use() as client:
                for stream in self._streams:
                    client.set(f"{stream}:listening", 1, px=_ALIVE_MS // 2)
                for number in list(self._in_hand):
                    self._reply(number)
            stopping.wait(1)
