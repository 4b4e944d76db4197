"""Sentences that are built from checked facts, for a model that makes things up when it writes its own."""

from collections.abc import Sequence
from typing import NamedTuple

from stillskip.config.watch import PRESETS
from stillskip.llm import scoring
from stillskip.llm.backends import Backend
from stillskip.records import Record

NOTHING = "No person, vehicle, animal or fire is recognised."
_SURELY, _SURELY_NOT = 0.85, 0.15  # scores. Between them, nothing is said.
_THINGS = {"person": "a person", "vehicle": "a vehicle", "animal": "an animal", "fire": "smoke or fire"}
_DEEDS = {"person_down": "Somebody is lying on the ground.", "fight": "People are fighting."}


class Sighting(NamedTuple):
    """One preset's scores, in the order of time."""

    preset: str
    scores: Sequence[float]

    @property
    def verb(self) -> str | None:
        """In the plural. None if it is never sure."""
        if max(self.scores) < _SURELY:
            return None
        came, went = self.scores[0] < _SURELY_NOT, self.scores[-1] < _SURELY_NOT
        if came == went:
            return "can be seen for a while" if came else "can be seen"
        return "come into view" if came else "go out of view"


def _clause(things: Sequence[str], verb: str) -> str:
    if len(things) == 1:
        return f"{things[0]} {verb.replace('come', 'comes').replace('go ', 'goes ')}.".capitalize()
    return f"{', '.join(things[:-1])} and {things[-1]} {verb}.".capitalize()


def in_words(sightings: Sequence[Sighting]) -> str:
    """Empty if nothing is sure."""
    verbs = {each.preset: verb for each in sightings if (verb := each.verb)}
    things: dict[str, list[str]] = {}
    for preset in (each for each in _THINGS if each in verbs):
        things.setdefault(verbs[preset], []).append(_THINGS[preset])
    deeds = [text for preset, text in _DEEDS.items() if preset in verbs and "person" in verbs]
    return " ".join([*(_clause(own, verb) for verb, own in things.items()), *deeds])


def facts_about(backend: Backend, frames: Sequence[Record]) -> str:
    """What is sure of single frames, which are in the order of time."""
    presets = [*_THINGS, *_DEEDS]
    by_frame = [scoring.scores(backend, frame, [PRESETS[preset] for preset in presets]) for frame in frames]
    return in_words([Sighting(preset, own) for preset, own in zip(presets, zip(*by_frame, strict=True), strict=True)])
