"""When scores become alerts: hysteresis and a cool-down, in the video's own time. Pure logic."""

from typing import Any

from stillskip.config import Watch
from stillskip.units import NS

RAISE_AT = 0.7
_CLEAR_SHARE = 0.7  # of the raising threshold
_CLEAR_AFTER_S = 0.45  # at two steps a second, one low step alone does not clear


def observe(state: dict[str, Any], watch: Watch, score: float, time_ns: int) -> str | None:
    """Updates `state`, which starts empty, with one step's score. Returns `raised`, `cleared` or None."""
    threshold = watch.threshold or RAISE_AT
    if not state.get("raised"):
        cooling = "raised_ns" in state and 0 <= time_ns - state["raised_ns"] < watch.cooldown * NS
        if score < threshold or cooling:
            return None
        state |= {"raised": True, "raised_ns": time_ns}
        return "raised"
    if score >= threshold * _CLEAR_SHARE:
        state.pop("low_ns", None)
        return None
    if abs(time_ns - state.setdefault("low_ns", time_ns)) < _CLEAR_AFTER_S * NS:
        return None
    state["raised"] = False
    del state["low_ns"]
    return "cleared"
