"""Calls from one process of a fleet to another, through a list in Redis. Members need no route to each other.

They carry pictures and WebRTC's passwords, so each pair encrypts them under a key that only those two can work out.
"""

import asyncio
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgpack
import structlog
from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from stillskip import errors
from stillskip.coord.connection import Connection
from stillskip.errors import RedisUnavailable, StillskipError
from stillskip.fleet.store.encryption import decrypt, encrypt
from stillskip.fleet.store.redis_store import fleet_key

log = structlog.get_logger()

Handler = Callable[[dict[str, Any]], Awaitable[Any]]
_KEY_BYTES = 32
_SEND = """#!lua flags=allow-oom
if redis.call('LLEN', KEYS[1]) < 256 then redis.call('RPUSH', KEYS[1], ARGV[1]) end
redis.call('PEXPIRE', KEYS[1], 15000)
"""


class Unanswered(StillskipError):
    """The member may be frozen, or cut off."""


class Calls:
    """Use it from the event loop. A process is known by its `public_key`."""

    def __init__(self, connection: Connection, fleet: str, handler: Handler | None = None) -> None:
        self._connection, self._fleet, self._handler = connection, fleet, handler
        self._private = X25519PrivateKey.generate()
        self.public_key = self._private.public_key().public_bytes_raw().hex()
        self._replies: dict[str, asyncio.Future[dict[str, Any]]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self._listening = False

    def _cipher(self, peer: bytes) -> AESGCM:
        agreed = self._private.exchange(X25519PublicKey.from_public_bytes(peer))
        return AESGCM(blake3(agreed, derive_key_context="stillskip fleet calls 1").digest())

    async def _send(self, peer: str, message: dict[str, Any]) -> None:
        sealed = encrypt(self._cipher(bytes.fromhex(peer)), msgpack.packb(message), peer.encode())
        inbox, data = fleet_key(self._fleet, f"inbox:{peer}"), bytes.fromhex(self.public_key) + sealed
        await asyncio.to_thread(self._connection.run, _SEND, [inbox], [data])

    def listen(self) -> None:
        if not self._listening:
            self._listening = True
            threading.Thread(target=self._listen, args=[asyncio.get_running_loop()], name="calls", daemon=True).start()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        while not loop.is_closed():
            try:
                with self._connection.use() as client:
                    popped = client.blpop([fleet_key(self._fleet, f"inbox:{self.public_key}")], 2)
            except RedisUnavailable:
                time.sleep(0.5)
                continue
            if popped:
                peer, sealed = popped[1][:_KEY_BYTES], popped[1][_KEY_BYTES:]
                with suppress(InvalidTag, ValueError, RuntimeError):  # not from a member, or the loop has closed
                    message = msgpack.unpackb(decrypt(self._cipher(peer), sealed, self.public_key.encode()))
                    loop.call_soon_threadsafe(self._receive, peer.hex(), message)

    def _receive(self, peer: str, message: dict[str, Any]) -> None:
        if "request" in message:
            self._answering.add(task := asyncio.create_task(self._answer(peer, message)))
            task.add_done_callback(self._answering.discard)
        elif (waiting := self._replies.get(message["id"])) and not waiting.done():
            waiting.set_result(message)

    async def _answer(self, peer: str, message: dict[str, Any]) -> None:
        try:
            reply = {"result": await self._handler(message["request"]) if self._handler else None}
        except StillskipError as error:
            reply = {"error": str(error), "kind": type(error).__name__}
        with suppress(RedisUnavailable):
            await self._send(peer, reply | {"id": message["id"]})

    async def call(self, peer: str, request: dict[str, Any], timeout_s: float) -> Any:
        """Raises what the handler there raised."""
        self.listen()
        number = uuid.uuid4().hex
        self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout_s):
                await self._send(peer, {"id": number, "request": request})
                reply = await self._replies[number]
        except TimeoutError:
            raise Unanswered("the member that runs this camera does not answer") from None
        finally:
            del self._replies[number]
        if "error" in reply:
            raise getattr(errors, reply["kind"], StillskipError)(reply["error"])
        return reply["result"]
