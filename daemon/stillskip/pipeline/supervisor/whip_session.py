"""Passes a WHIP camera's offers on to the ingest process that has it."""

from collections.abc import Awaitable, Callable

from stillskip.errors import SourceError, StillskipError
from stillskip.pipeline.messages import Answer, HangUp, Offer
from stillskip.pipeline.supervisor.run_handle import RunHandle


class WhipSession:
    """One camera's WHIP session, as the supervisor knows it."""

    def __init__(self, current_run: Callable[[], Awaitable[RunHandle]]) -> None:
        self._current_run = current_run
        self.session: str | None = None
        self._negotiating = False

    @property
    def busy(self) -> bool:
        return self._negotiating or self.session is not None

    async def offer(self, sdp: str) -> Answer:
        if self._negotiating:
            raise SourceError("another offer for this camera is being answered")
        self._negotiating = True
        try:
            answer = await (await self._current_run()).ask(Offer(sdp))
        finally:
            self._negotiating = False
        if answer is None:
            raise StillskipError("the camera is restarting; try again shortly")
        self.session = answer.session
        return answer

    async def hang_up(self, session: str) -> bool:
        """False if there is no such session."""
        if session != self.session:
            return False
        self.session = None
        return bool(await (await self._current_run()).ask(HangUp(session)))
