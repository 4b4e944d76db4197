"""A camera that publishes to us (WHIP, RFC 9725). The HTTP side is in `web.whip`."""

import queue
from collections.abc import Sequence

from aiortc import RTCSessionDescription
from pydantic import SecretStr

from stillskip.errors import SourceError
from stillskip.ingest.feed import Feed
from stillskip.ingest.webrtc import USABLE_CODECS, Session, has_video


class WhipSource:
    """Holds one session. A new publisher replaces the old, as a camera that rebooted needs."""

    def __init__(self, ice_servers: Sequence[SecretStr]) -> None:
        self._ice_servers = ice_servers
        self._arrivals: queue.SimpleQueue[Session] = queue.SimpleQueue()
        self._session: Session | None = None
        self._negotiating = False

    @property
    def busy(self) -> bool:
        return self._negotiating or self.session is not None

    @property
    def session(self) -> Session | None:
        return self._session if self._session and not self._session.closed else None

    async def accept(self, offer: str) -> tuple[Session, str]:
        """The session and its SDP answer. An offer that is refused leaves the current publisher alone."""
        if offer.count("\nm=") > 8 or offer.count("a=candidate:") > 256:
            raise SourceError("the offer is over the limit of 8 tracks or 256 candidates")
        if self._negotiating:
            raise SourceError("another offer for this camera is being answered")
        session, self._negotiating = Session(self._ice_servers), True
        try:
            answer = await self._answer(session, offer)
        except BaseException:
            await session.close()
            raise
        finally:
            self._negotiating = False
        previous, self._session = self.session, session
        if previous:
            await previous.close()
        self._arrivals.put(session)
        return session, answer

    @staticmethod
    async def _answer(session: Session, offer: str) -> str:
        try:
            await session.peer.setRemoteDescription(RTCSessionDescription(offer, "offer"))
            session.attach()
            answer = await session.peer.createAnswer()
        except Exception as error:  # aiortc's parser raises whatever it trips over
            raise SourceError(
                f"the offer is not valid SDP with video in {USABLE_CODECS} ({type(error).__name__})"
            ) from None
        if not has_video(answer.sdp):
            raise SourceError(f"the offer has no usable video codec; send {USABLE_CODECS}")
        await session.peer.setLocalDescription(answer)
        return session.peer.localDescription.sdp

    async def close(self) -> None:
        if session := self.session:
            await session.close()

    def __call__(self, feed: Feed) -> None:
        if feed.online is None:
            feed.health.set_state("waiting")
        while not feed.stopping.is_set():
            try:
                session = self._arrivals.get(timeout=0.25)
            except queue.Empty:
                continue
            session.receive(feed)
            if not feed.stopping.is_set():
                raise SourceError("the publisher left")
