"""The times for which a camera has no picture. The one from before such a time must not stand for it."""

from collections.abc import Sequence

from stillskip.records import Period, Store


def absences_in(store: Store, camera: str, since_ns: int, until_ns: int) -> list[Period]:
    """One that began earlier is cut just before `since_ns`."""
    return [
        each for each in store.coverage(camera, max(0, since_ns - 1), until_ns + 1) if each.kind in ("offline", "gap")
    ]


def is_outdated(picture_ns: int, time_ns: int, absences: Sequence[Period]) -> bool:
    """Whether the camera was away at that time, and the picture is from before it went."""
    return any(picture_ns <= each.since_ns < time_ns < each.until_ns for each in absences)


def in_words(absence: Period) -> str:
    if absence.kind == "offline":
        return (
            "the camera was paused then"
            if absence.reason == "paused"
            else f"the camera was offline then: {absence.reason}"
        )
    return f"its video of that time was lost: {(absence.cause or 'unknown').replace('_', ' ')}"
