"""Pulls a camera over WebRTC from a WHEP endpoint."""

import asyncio
import contextlib
from collections.abc import Sequence

import httpx2
from aiortc import RTCSessionDescription
from pydantic import SecretStr

from stillskip import limits
from stillskip.config import Camera
from stillskip.errors import SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources.ffmpeg import START_PATIENCE
from stillskip.pipeline.ingest.sources.http_fetcher import failure, trust
from stillskip.pipeline.ingest.sources.refusals import refusal
from stillskip.pipeline.ingest.sources.webrtc import USABLE_CODECS, WebRtcSession, has_video
from stillskip.runtime import http_client

_OFFER_REFUSED = f"the server refused the offer; the stream must be {USABLE_CODECS}"


def _origin(url: httpx2.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _client(camera: Camera) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=http_client.headers_for(camera.url(), camera.bearer()),
        verify=trust(camera),
        timeout=START_PATIENCE * camera.timeout,
        trust_env=False,
    )


class WhepSource:
    """The source for a WHEP endpoint."""

    def __init__(self, ice_servers: Sequence[SecretStr], on_session_over: object = None) -> None:
        self._ice_servers, self._loop = ice_servers, asyncio.get_running_loop()
        self._session: WebRtcSession | None = None
        self._resource: httpx2.URL | None = None
        self._resource_is_ours = False  # it may be given the camera's login

    def __call__(self, feed: Feed) -> None:
        try:
            asyncio.run_coroutine_threadsafe(self._connect(feed.camera), self._loop).result().receive(feed)
        finally:
            with contextlib.suppress(RuntimeError, TimeoutError):  # the loop is gone, or going
                asyncio.run_coroutine_threadsafe(self._leave(feed.camera), self._loop).result(3)

    async def _connect(self, camera: Camera) -> WebRtcSession:
        self._session = session = WebRtcSession(self._ice_servers)
        session.peer.addTransceiver("video", "recvonly")
        session.attach()
        await session.peer.setLocalDescription(await session.peer.createOffer())
        url = camera.url()
        endpoint = httpx2.URL(http_client.address(url).replace("whep", "http", 1))
        offer, headers = session.peer.localDescription.sdp, {"Content-Type": "application/sdp"}
        try:
            async with (
                asyncio.timeout(START_PATIENCE * camera.timeout),
                _client(camera) as client,
                client.stream("POST", endpoint, content=offer, headers=headers, follow_redirects=True) as reply,
            ):
                if reply.status_code not in (200, 201):
                    raise (
                        SourceError(_OFFER_REFUSED) if reply.status_code == 400 else refusal(reply.status_code, camera)
                    )
                answer = b""
                async for chunk in reply.aiter_bytes():
                    if len(answer := answer + chunk) > limits.REQUEST_BYTES:
                        raise SourceError("the server's answer is too large")
                # It is relative to where the redirects led.
                resource = reply.url.join(reply.headers.get("Location", ""))
                if _origin(resource) in (_origin(endpoint), _origin(reply.url)) and resource != reply.url:
                    self._resource, self._resource_is_ours = resource, _origin(resource) == _origin(endpoint)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise failure(error, camera) from None
        if not has_video(sdp := answer.decode(errors="replace")):
            raise SourceError(_OFFER_REFUSED)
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
                    if not self._resource_is_ours:
                        client.headers.pop("Authorization", None)
                    await client.delete(resource)
