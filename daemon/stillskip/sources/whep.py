"""Pulls a camera over WebRTC from a WHEP endpoint."""

import asyncio
import contextlib
import ssl
from collections.abc import Sequence

import aiohttp
from aiortc import RTCSessionDescription
from pydantic import SecretStr
from yarl import URL

from stillskip import limits
from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.sources.feed import Feed
from stillskip.sources.opening import ca_file
from stillskip.sources.webrtc import USABLE_CODECS, Session, has_video

_REFUSALS = {
    400: f"the server refused the offer; the stream must be {USABLE_CODECS}",
    401: "the server refused the token, user name or password",
    403: "the server refused the token, user name or password",
    404: "the server has no stream at this path (404)",
}


def _client(camera: Camera) -> aiohttp.ClientSession:
    url, headers = camera.url(), {}
    if token := camera.bearer():
        headers["Authorization"] = f"Bearer {token}"
    elif url.user:
        headers["Authorization"] = url.basic_authorization()
    secure = url.scheme == "wheps" and camera.tls_verify
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file(camera)) if secure else False)
    return aiohttp.ClientSession(
        headers=headers, connector=connector, timeout=aiohttp.ClientTimeout(2 * camera.timeout)
    )


class WhepSource:
    def __init__(self, ice_servers: Sequence[SecretStr]) -> None:
        self._ice_servers, self._loop = ice_servers, asyncio.get_running_loop()
        self._session: Session | None = None
        self._resource: URL | None = None

    def __call__(self, feed: Feed) -> None:
        try:
            asyncio.run_coroutine_threadsafe(self._connect(feed.camera), self._loop).result().receive(feed)
        finally:
            with contextlib.suppress(RuntimeError, TimeoutError):  # the loop is gone, or going
                asyncio.run_coroutine_threadsafe(self._leave(feed.camera), self._loop).result(3)

    async def _connect(self, camera: Camera) -> Session:
        self._session = session = Session(self._ice_servers)
        session.peer.addTransceiver("video", "recvonly")
        session.attach()
        await session.peer.setLocalDescription(await session.peer.createOffer())
        url = camera.url()
        endpoint = URL(f"{'https' if url.scheme == 'wheps' else 'http'}://{url.host}{url.rest}")
        offer, headers = session.peer.localDescription.sdp, {"Content-Type": "application/sdp"}
        try:
            async with _client(camera) as client, client.post(endpoint, data=offer, headers=headers) as reply:
                if reply.status not in (200, 201):
                    raise SourceError(_REFUSALS.get(reply.status, f"the server answered HTTP {reply.status}"))
                answer = b""
                async for chunk in reply.content.iter_any():
                    if len(answer := answer + chunk) > limits.REQUEST_BYTES:
                        raise SourceError("the server's answer is too large")
                resource = endpoint.join(URL(reply.headers.get("Location", "")))
                self._resource = resource if resource.origin() == endpoint.origin() and resource != endpoint else None
        except aiohttp.ClientSSLError:
            raise SourceError("its TLS certificate is not trusted (see ca_file and tls_verify)") from None
        except (aiohttp.ClientError, OSError) as error:  # their messages hold the URL
            raise SourceError(f"cannot connect: {type(error).__name__}") from None
        if not has_video(sdp := answer.decode(errors="replace")):
            raise SourceError(_REFUSALS[400])
        await session.peer.setRemoteDescription(RTCSessionDescription(sdp, "answer"))
        return session

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _leave(self, camera: Camera) -> None:
        resource, self._resource = self._resource, None
        await self.close()
        if resource:
            with contextlib.suppress(aiohttp.ClientError, OSError):  # the server then times the session out
                async with _client(camera) as client:
                    await client.delete(resource)
