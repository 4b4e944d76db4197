"""The limit on failed sign-ins. Pure logic."""

import math

WINDOW_S = 300.0
# A stranger who guesses from one address does not lock the real user out.
_MOST = {"pair": 5, "address": 20, "user": 50}
_REMEMBERED = 30_000

_Key = tuple[str, ...]


def _keys(address: str, user: str) -> list[_Key]:
    name = user.lower()[:128]
    return [("pair", address, name), ("address", address), ("user", name)]


class SignInLimiter:
    """An attempt counts as failed from its start, so that many at once gain nothing."""

    def __init__(self) -> None:
        self._failed_at: dict[_Key, list[float]] = {}  # those that were tried longest ago come first

    def begin(self, address: str, user: str, now_s: float) -> int:
        """0 if it may go on, or else the seconds to wait."""
        recent = {
            key: [at_s for at_s in self._failed_at.get(key, ()) if at_s > now_s - WINDOW_S]
            for key in _keys(address, user)
        }
        if waits_s := [times[0] + WINDOW_S - now_s for key, times in recent.items() if len(times) >= _MOST[key[0]]]:
            return math.ceil(max(waits_s))
        for key, times in recent.items():
            self._failed_at.pop(key, None)
            self._failed_at[key] = [*times, now_s]
        while len(self._failed_at) > _REMEMBERED:
            del self._failed_at[next(iter(self._failed_at))]
        return 0

    def succeeded(self, address: str, user: str) -> None:
        pair, *others = _keys(address, user)
        self._failed_at.pop(pair, None)
        for key in others:
            del self._failed_at.get(key, [])[-1:]
