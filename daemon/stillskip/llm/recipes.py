"""How the default model is asked for each preset. docs/performance.md says how these were chosen."""

import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

from stillskip.config.watch import PRESETS

_RIVAL_SHARE = 0.4


class Check(NamedTuple):
    """Questions whose mean log-odds, of the first answer against the second, must be above `edge`."""

    questions: tuple[str, ...]
    edge: float
    answers: tuple[str, str] = ("yes", "no")
    rival: str | None = None  # a question about what it is mistaken for. A share of a yes to that counts against it.

    @property
    def asked(self) -> tuple[str, ...]:
        return (*self.questions, self.rival) if self.rival else self.questions

    def margin(self, odds_of: Callable[[str, tuple[str, str]], float]) -> float:
        against = _RIVAL_SHARE * max(0, odds_of(self.rival, ("yes", "no"))) if self.rival else 0
        return statistics.fmean(odds_of(each, self.answers) for each in self.questions) - against - self.edge


_PERSON = Check((PRESETS["person"],), 0.0)
_HARD_HAT = "Is a person wearing a hard hat?"
_BY_PRESET = {
    "person": [_PERSON],
    "vehicle": [Check((PRESETS["vehicle"], PRESETS["car"]), 0.25)],
    "car": [Check((PRESETS["car"],), -0.2)],
    "animal": [Check((PRESETS["animal"],), 1.0, rival=PRESETS["person"])],
    "fire": [Check((PRESETS["fire"], "Is there a plume of smoke in this image?"), -0.85)],
    "person_down": [
        Check((PRESETS["person_down"], "Has the person fallen down?"), 0.45),
        Check(("Is the person on the floor or on the bed?",), 0.7, ("floor", "bed")),
    ],
    "fight": [
        Check(
            (
                "Is there a fight in this image?",
                "Is there violence in this image?",
                "Is a person hitting another person?",
            ),
            -1.2,
        )
    ],
    "parcel": [Check(("Is there a box on the ground?", "Is there a package on the doorstep?"), -0.55)],
    "door_open": [
        Check((PRESETS["door_open"],), -0.6),
        Check(("Is the door open or closed?",), -0.55, ("open", "closed")),
    ],
    "helmet": [Check((_HARD_HAT,), -0.6)],
    "no_helmet": [_PERSON, Check((_HARD_HAT,), 0.6, ("no", "yes"))],  # the model cannot see "without"
}

RECIPES: Mapping[str, list[Check]] = {PRESETS[name]: checks for name, checks in _BY_PRESET.items()}
"""By a preset's question: the checks that must all pass. The weakest makes the score."""
