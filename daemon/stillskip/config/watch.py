"""A watch's settings, and the presets."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillskip import limits
from stillskip.config.fields import Moment, Number, Seconds, Secret, SinkAddresses, Strict, WebUrl, ZoneName, validate
from stillskip.config.schedule import parse_schedule
from stillskip.config.traits import Trait
from stillskip.units import NS

RAISE_AT = 0.7
"""The threshold of a watch that names none."""
PRESETS = {
    "person": "Is there a person in this image?",
    "vehicle": "Is there a vehicle in this image?",
    "car": "Is there a car in this image?",
    "bus": "Is there a bus in this image?",
    "fire": "Is there smoke or fire?",
    "person_down": "Is there a person lying on the ground?",
}


RULES = ("question", "preset", "threshold", "cooldown", "for", "zone", "schedule", "choices", "armed", "snooze_until")
"""The settings by which video is judged. Video that is judged late goes by those of its own time. None is secret."""


def _schedule(text: str) -> str:
    parse_schedule(text)
    return text


def _choices(choices: tuple[str, ...]) -> tuple[str, ...]:
    if not 2 <= len({choice.lower() for choice in choices}) == len(choices) <= limits.CHOICES:
        raise ValueError(f"must be 2 to {limits.CHOICES} different answers")
    if not all(0 < len(choice) <= 40 for choice in choices):
        raise ValueError("must each be 1 to 40 characters")
    return choices


def _headers(table: Any) -> Any:
    if isinstance(table, tuple | list) and not table:
        return ()
    if not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
        raise ValueError('must be a table such as { Authorization = "Bearer KEY" }')
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in table.items()):
        raise ValueError("a header's name and value must be printable ASCII, on one line")
    return [(name, value.strip()) for name, value in table.items()]


_Choice = Annotated[str, BeforeValidator(lambda value: str(value).strip() if type(value) in (int, str) else value)]
ScheduleText = Annotated[str, Field(max_length=1000), AfterValidator(_schedule)]
_Headers = Annotated[tuple[tuple[str, Secret], ...], BeforeValidator(_headers)]


class Watch(Strict):
    """A standing question about a camera: when it raises an alert, and where that goes."""

    question: str = Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH, description="1 to 4000 characters")
    preset: str | None = None
    name: str | None = Field(None, pattern=r"^\S[^\n]*$", max_length=128, description="1 to 128 characters on a line")
    threshold: Number | None = Field(None, gt=0, lt=1, description="in (0, 1)")
    cooldown: Seconds = Field(10, ge=0, description="0s or more")
    least_s: Seconds = Field(0, alias="for", ge=0, le=86400, description="from 0s to 1d")
    zone: ZoneName | None = None
    schedule: ScheduleText | None = None
    choices: Annotated[tuple[_Choice, ...], AfterValidator(_choices)] = ()
    webhook: Annotated[WebUrl | None, Trait.ADDRESS] = None
    webhook_headers: _Headers = ()
    webhook_secret: Secret | None = None
    notify: Annotated[SinkAddresses, Trait.ADDRESS] = ()
    confirm: Annotated[WebUrl | None, Trait.ADDRESS] = None
    confirm_model: str | None = Field(None, max_length=200, description="at most 200 characters")
    confirm_key: Secret | None = None
    health: bool = True
    armed: bool = True
    snooze_until: Moment | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or (preset := values.get("preset")) is None:
            return values
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}")
        if values.get("question", PRESETS[preset]) != PRESETS[preset]:
            raise ValueError("give a question or a preset, not both")
        return {"name": preset} | values | {"question": PRESETS[preset]}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices and self.threshold is not None:
            raise ValueError("a watch with choices has no threshold")
        if self.choices and self.confirm:
            raise ValueError("a watch with choices raises nothing to confirm")
        return self

    @property
    def rules(self) -> dict[str, Any]:
        """As JSON, with a preset's question in its place."""
        values = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return {key: value for key, value in values.items() if key in RULES and key != "preset"}

    def with_rules(self, rules: dict[str, Any]) -> Self:
        """The same watch, with its name and its sinks, as it was under other rules."""
        earlier = validate(Watch, rules)
        names = [name for name, field in Watch.model_fields.items() if (field.alias or name) in RULES]
        return self.model_copy(update={name: getattr(earlier, name) for name in names})

    def why_off(self, time_ns: int) -> str | None:
        if not self.armed:
            return "disarmed"
        if self.snooze_until and time_ns < self.snooze_until.timestamp() * NS:
            return "snoozed"
        return "schedule" if self.schedule and not parse_schedule(self.schedule).covers(time_ns) else None

    def is_on(self, time_ns: int) -> bool:
        return self.why_off(time_ns) is None
