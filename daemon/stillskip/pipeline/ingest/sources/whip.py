"""The source for a camera that publishes to us (WHIP, RFC 9725). `supervisor.whip_routes` has the HTTP side."""

import queue
from collections.abc import Callable, Sequence

from aiortc import RTCSessionDescription
from pydantic import SecretStr

from stillskip.errors import SourceError
from stillskip.pipeline.ingest.feed import Feed
from stillskip.pipeline.ingest.sources import gnutls
from stillskip.pipeline.ingest.sources.webrtc import USABLE_CODECS, WebRtcSession, has_video
from stillskip.pipeline.messages import Answer, State


class WhipSource:
    """The source for a WHIP publisher.

    Holds one session. A new publisher replaces the old, as a camera that rebooted needs.
    """

    def __init__(self, ice_servers: Sequence[SecretStr], on_session_over: Callable[[str], None]) -> None:
        self._ice_servers, self._on_session_over = ice_servers, on_session_over
        self._arrivals: queue.SimpleQueue[WebRtcSession] = queue.SimpleQueue()
        self._session: WebRtcSession | None = None

    @property
    def session(self) -> WebRtcSession | None:
        return self._session if self._session and not self._session.closed else None

    async def accept(self, offer: str) -> Answer:
        """One at a time. An offer that is refused leaves the current publisher alone."""
        if offer.count("\nm=") > 8 or offer.count("a=candidate:") > 256:
            raise SourceError("the offer is over the limit of 8 tracks or 256 candidates")
        session = WebRtcSession(self._ice_servers)
        try:
            answer = await self._answer(session, offer)
        except BaseException:
            await session.close()
            raise
        previous, self._session = self.session, session
        if previous:
            await previous.close()
        self._arrivals.put(session)
        return Answer(session.id, answer)

    @staticmethod
    async def _answer(session: WebRtcSession, offer: str) -> str:
        try:
            await session.peer.setRemoteDescription(RTCSessionDescription(offer, "offer"))
            session.attach()
            if "\no=FFmpeg " in offer:
                for transport in {each.receiver.transport for each in session.peer.getTransceivers()}:
                    gnutls.use_for(transport)
            answer = await session.peer.createAnswer()
        except Exception as error:  # aiortc's parser raises whatever it trips over
            raise SourceError(
                f"the offer is not valid SDP with video in {USABLE_CODECS} ({type(error).__name__})"
            ) from None
        if not has_video(answer.sdp):
            raise SourceError(f"the offer has no usable video codec; send {USABLE_CODECS}")
        await session.peer.setLocalDescription(answer)
        return session.peer.localDescription.sdp

    async def hang_up(self, session_id: str) -> bool:
        if self.session is None or self.session.id != session_id:
            return False
        await self.close()
        return True

    async def close(self) -> None:
        if session := self.session:
            await session.close()

    def __call__(self, feed: Feed) -> None:
        if feed.online is None:
            feed.on_state(State.WAITING, None)
        while not feed.stopping.is_set():
            try:
                session = self._arrivals.get(timeout=0.25)
            except queue.Empty:
                continue
            try:
                session.receive(feed)
            finally:
                self._on_session_over(session.id)
            if not feed.stopping.is_set():
                raise SourceError("the publisher left")
