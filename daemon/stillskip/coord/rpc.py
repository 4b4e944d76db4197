"""The one request and reply: from one process to another, through a list in Redis. They need no route to each other.

Messages carry pictures, questions and WebRTC's passwords, so each pair of processes encrypts them under a key that only
those two can work out. A message has the call's `id`, and some of these:

    request          from the caller: what to do
    wanted           from the caller of a stream: whether it still waits. The server answers with the id alone
    part             from the server: the next piece of a stream
    result | error   from the server: the end
"""

import asyncio
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import msgpack
from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stillskip import errors
from stillskip.coord.connection import REDIS_BACKOFF, Connection
from stillskip.coord.keys import ALONE, fleet_key
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.redact import scrub
from stillskip.runtime import Retry, log, start_thread

Payload = dict[str, Any]
"""A request, or a part of a streamed reply."""
RequestHandler = Callable[[Payload], Any]
"""Runs on a thread. It returns the result, or an iterator of parts."""

_KEY_BYTES, _NONCE_BYTES = 32, 12
_MAX_OPEN = 64  # requests that a server is answering, or that wait for their turn
_PING_S, _ACCEPT_S, _SILENT_S = 2.0, 6.0, 20.0
# Returns nothing if the inbox is full. Nobody may be reading it any more, so it expires.
_SEND = """#!lua flags=allow-oom
if redis.call('LLEN', KEYS[1]) >= 256 then return false end
redis.call('RPUSH', KEYS[1], ARGV[1])
return redis.call('PEXPIRE', KEYS[1], 15000)
"""


class Unanswered(StillskipError):
    """The other process is frozen, cut off or gone."""


class NotAccepted(Unanswered):
    """It never showed that it had the request, so another process may be asked."""


def _result(reply: Payload) -> Any:
    if "error" in reply:
        raise getattr(errors, reply["kind"], StillskipError)(reply["error"])
    return reply["result"]


class Endpoint:
    """One process's end of its calls, as a caller, a server or both. Its `public_key` is its address."""

    def __init__(self, connection: Connection, fleet: str = ALONE) -> None:
        self._connection, self._fleet = connection, fleet
        self._private = X25519PrivateKey.generate()
        self.public_key = self._private.public_key().public_bytes_raw().hex()
        self._calls: dict[str, Callable[[Payload], object]] = {}  # ours: where the replies to each go
        self._wanted_until: dict[str, float] = {}  # others': when each is given up
        self._server: tuple[RequestHandler, ThreadPoolExecutor] | None = None
        self._listening, self._lock = False, threading.Lock()

    @property
    def open_requests(self) -> int:
        return len(self._wanted_until)

    def _cipher(self, peer: bytes) -> AESGCM:
        agreed = self._private.exchange(X25519PublicKey.from_public_bytes(peer))
        return AESGCM(blake3(agreed, derive_key_context="stillskip fleet calls 1").digest())

    def _send(self, peer: str, number: str, **message: Any) -> bool:
        packed = msgpack.packb({"id": number} | message, unicode_errors="replace")
        data = bytes.fromhex(self.public_key) + encrypt(self._cipher(bytes.fromhex(peer)), packed, peer.encode())
        return bool(self._connection.run(_SEND, [fleet_key(self._fleet, f"inbox:{peer}")], [data]))

    def _start_listening(self) -> None:
        with self._lock:
            if not self._listening:
                self._listening = True
                start_thread("rpc", self._listen)

    def _listen(self) -> None:
        """For as long as it serves, or has calls open."""
        retry, inbox = Retry(REDIS_BACKOFF), fleet_key(self._fleet, f"inbox:{self.public_key}")
        while True:
            popped = None
            with retry.attempt(), self._connection.use() as client:
                if popped := client.blpop([inbox], 2):
                    self._receive(popped[1][:_KEY_BYTES], popped[1][_KEY_BYTES:])
            with self._lock:
                if not (popped or self._server or self._calls):
                    self._listening = False
                    return

    def _receive(self, sender: bytes, encrypted: bytes) -> None:
        try:
            message = msgpack.unpackb(decrypt(self._cipher(sender), encrypted, self.public_key.encode()))
            peer, number = sender.hex(), str(message["id"])
        except (InvalidTag, ValueError, LookupError, TypeError):  # not from one of us
            return
        if deliver := self._calls.get(number):
            deliver(message)
        elif "request" in message and self._server:
            if self.open_requests >= _MAX_OPEN:
                self._send(peer, number, error=f"{_MAX_OPEN} requests are waiting; try again later", kind="")
                return
            self._wanted_until[number] = time.monotonic() + _SILENT_S
            self._server[1].submit(self._answer, self._server[0], peer, number, message["request"])
        with self._lock:
            if is_ping := "wanted" in message and number in self._wanted_until:
                self._wanted_until[number] = time.monotonic() + _SILENT_S if message["wanted"] else 0
        if is_ping and message["wanted"]:
            self._send(peer, number)

    def serve(self, handler: RequestHandler, at_once: int) -> None:
        self._server = handler, ThreadPoolExecutor(at_once, "requests")
        self._start_listening()

    def _reply(self, peer: str, number: str, **message: Any) -> None:
        """Waits for room in the caller's inbox. Raises `Unanswered` if the caller has gone."""
        while time.monotonic() < self._wanted_until[number]:
            if not message or self._send(peer, number, **message):
                return
            time.sleep(0.05)
        raise Unanswered

    def _answer(self, handler: RequestHandler, peer: str, number: str, request: Payload) -> None:
        try:
            self._reply(peer, number)  # it may have waited long for its turn
            if isinstance(result := handler(request), Iterator):
                for part in result:
                    self._reply(peer, number, part=part)
                result = None
            self._reply(peer, number, result=result)
        except Exception as error:  # whatever it is, the next request deserves its turn
            if not isinstance(error, StillskipError):
                log.exception("a request failed unexpectedly")
                error = StillskipError(f"it failed with {type(error).__name__}; see the log there")
            with suppress(RedisUnavailable, Unanswered):
                self._reply(peer, number, error=scrub(str(error)), kind=type(error).__name__)
        finally:
            with self._lock:
                del self._wanted_until[number]

    @contextmanager
    def _new_call(self, deliver: Callable[[Payload], object]) -> Iterator[str]:
        self._calls[number := uuid.uuid4().hex] = deliver
        self._start_listening()
        try:
            yield number
        finally:
            del self._calls[number]

    async def call(self, peer: str, request: Payload, timeout_s: float) -> Any:
        """Returns what the handler there returned, or raises what it raised."""
        loop, replies = asyncio.get_running_loop(), asyncio.Queue[Payload]()
        with self._new_call(lambda reply: loop.call_soon_threadsafe(replies.put_nowait, reply)) as number:
            try:
                async with asyncio.timeout(timeout_s):
                    await asyncio.to_thread(self._send, peer, number, request=request)
                    return _result(await replies.get())
            except TimeoutError:
                raise Unanswered("the member that runs this camera does not answer") from None

    def stream(self, peer: str, request: Payload) -> Generator[Payload, None, None]:
        """The reply's parts as they come, and an empty one every few seconds. Closing it stops the work there."""
        replies = queue.SimpleQueue[Payload]()
        with self._new_call(replies.put) as number:
            self._send(peer, number, request=request, wanted=True)
            accepted, heard_at, pinged_at = False, time.monotonic(), time.monotonic()
            try:
                while True:
                    try:
                        reply, accepted, heard_at = replies.get(timeout=_PING_S), True, time.monotonic()
                    except queue.Empty:
                        reply = {}
                        if time.monotonic() - heard_at > (_SILENT_S if accepted else _ACCEPT_S):
                            raise (Unanswered if accepted else NotAccepted)(
                                "it went away before it had answered"
                            ) from None
                    if "result" in reply or "error" in reply:
                        _result(reply)
                        return
                    if time.monotonic() - pinged_at >= _PING_S:
                        pinged_at = time.monotonic()
                        self._send(peer, number, wanted=True)
                    if "part" in reply or not reply:  # not at once, so that a refusal can still be the first thing
                        yield reply.get("part", {})
            finally:
                with suppress(RedisUnavailable):
                    self._send(peer, number, wanted=False)


def encrypt(cipher: AESGCM, data: bytes, purpose: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, data, purpose)


def decrypt(cipher: AESGCM, data: bytes, purpose: bytes) -> bytes:
    return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], purpose)
