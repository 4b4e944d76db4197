"""When a failed delivery is tried again, and when it is given up."""

import time

from stillskip.errors import RedisUnavailable
from stillskip.notify.sinks import Failure, Notification, Sink
from stillskip.runtime import Backoff, Retry, log

_BACKOFF = Backoff(0.5, 300.0)
_LONGEST_EARLY_S, _PAUSE_SHARE = 10.0, 0.15  # a pause is at most the first, or this share of the failure so far
_GIVE_UP_S = 86400.0
_REFUSED = 7  # attempts, in about half a minute: a proxy may say 404 while the receiver restarts
_UNANSWERED = 3  # each of which may have arrived


def attempt(sink: Sink, message: Notification) -> Failure | None:
    try:
        return sink.send(message)
    except RedisUnavailable:
        raise
    except Exception as error:  # in a library, whose message may quote the address
        log.error("a sink has failed unexpectedly", sink=sink.shown, error=type(error).__name__)
        return Failure(f"internal error: {type(error).__name__}", retryable=False)


class Attempts:
    """The failures of one sink since it last took a message. Its pauses grow, and its attempts have an end."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._retry, self._since_s = Retry(_BACKOFF), 0.0
        self._refused = self._unanswered = 0

    @property
    def wait_s(self) -> float:
        """Until the next attempt is due."""
        return max(0, self._retry.due_at_s - time.monotonic())

    def succeeded(self) -> None:
        self.problem, self._refused, self._unanswered = None, 0, 0
        self._retry.succeeded()

    def failed(self, failure: Failure) -> bool:
        """False if this message is to be given up. A sink that stays silent or away gets later ones once each."""
        self._since_s = self._since_s if self.problem else time.monotonic()
        self.problem = failure.problem
        self._refused += not failure.retryable
        self._unanswered += failure.unanswered
        is_over = self._refused >= _REFUSED or (failure.unanswered and self._unanswered >= _UNANSWERED)
        if is_over or time.monotonic() - self._since_s > _GIVE_UP_S:
            self._refused = 0
            self._retry.succeeded()
            return False
        self._retry.failed(at_most_s=max(_LONGEST_EARLY_S, _PAUSE_SHARE * (time.monotonic() - self._since_s)))
        return True
