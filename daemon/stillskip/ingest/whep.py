"""Pulls a camera over WebRTC from a WHEP endpoint."""

import asyncio
import contextlib
import ssl
from collections.abc import Sequence

import httpx2
from aiortc import RTCSessionDescription
from pydantic import SecretStr

from stillskip import http_client, limits
from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.ingest.feed import Feed
from stillskip.ingest.opening import ca_file
from stillskip.ingest.webrtc import USABLE_CODECS, Session, has_video

_REFUSALS = {
    400: f"the server refused the offer; the stream must be {USABLE_CODECS}",
    401: "the server refused the token, user name or password",
    403: "the server refused the token, user name or password",
    404: "the server has no stream at this path (404)",
}


def _client(camera: Camera) -> httpx2.AsyncClient:
    secure = camera.kind == "wheps" and camera.tls_verify
    return httpx2.AsyncClient(
        headers=http_client.headers_for(camera.url(), camera.bearer()),
        verify=ssl.create_default_context(cafile=ca_file(camera)) if secure else False,
        timeout=2 * camera.timeout,
        trust_env=False,
    )


class WhepSource:
    def __init__(self, ice_servers: Sequence[SecretStr]) -> None:
        self._ice_servers, self._loop = ice_servers, asyncio.get_running_loop()
        self._session: Session | None = None
        self._resource: httpx2.URL | None = None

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
        endpoint = httpx2.URL(f"{'https' if url.scheme == 'wheps' else 'http'}://{url.host}{url.rest}")
        offer, headers = session.peer.localDescription.sdp, {"Content-Type": "application/sdp"}
        try:
            async with (
                asyncio.timeout(2 * camera.timeout),
                _client(camera) as client,
                client.stream("POST", endpoint, content=offer, headers=headers, follow_redirects=True) as reply,
            ):
                if reply.status_code not in (200, 201):
                    raise SourceError(_REFUSALS.get(reply.status_code, f"the server answered HTTP {reply.status_code}"))
                answer = b""
                async for chunk in reply.aiter_bytes():
                    if len(answer := answer + chunk) > limits.REQUEST_BYTES:
                        raise SourceError("the server's answer is too large")
                resource = endpoint.join(reply.headers.get("Location", ""))
                same_origin = (resource.scheme, resource.netloc) == (endpoint.scheme, endpoint.netloc)
                self._resource = resource if same_origin and resource != endpoint else None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            if isinstance(http_client.root_cause(error), ssl.SSLError):
                raise SourceError("its TLS certificate is not trusted (see ca_file and tls_verify)") from None
            raise SourceError(f"cannot connect: {http_client.describe_error(error)}") from None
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
            with contextlib.suppress(httpx2.HTTPError, OSError):  # the server then times the session out
                async with _client(camera) as client:
                    await client.delete(resource)
