"""A watch's settings, and the presets."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stillskip import limits
from stillskip.config.answer_schema import AnswerSchema, SchemaSetting
from stillskip.config.fields import Moment, Number, Seconds, Secret, SinkAddresses, Strict, WebUrl, ZoneName, validate
from stillskip.config.schedule import parse_schedule
from stillskip.config.tags import Tags
from stillskip.config.traits import Trait
from stillskip.units import NS

RAISE_AT = 0.7
"""The threshold of a watch that names none."""
CLEAR_SHARE = 0.7
"""Of the threshold: an alert is cleared below that."""
PRESETS = {
    "person": "Is there a person in this image?",
    "vehicle": "Is there a vehicle in this image?",
    "car": "Is there a car in this image?",
    "bus": "Is there a bus in this image?",
    "fire": "Is there smoke or fire?",
    "person_down": "Is there a person lying on the ground?",
    "animal": "Is there an animal in this image?",
    "parcel": "Is there a parcel in this image?",
    "door_open": "Is the door open?",
    "helmet": "Is there a person wearing a hard hat?",
    "no_helmet": "Is there a person without a hard hat?",
    "fight": "Are people fighting?",
}


RULES = (
    *("question", "preset", "looks_for", "negate", "all", "threshold", "cooldown", "for"),
    *("zone", "schedule", "choices", "schema", "armed", "snooze_until"),
)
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


_Text = Annotated[str, Field(pattern=r"\S", max_length=limits.QUESTION_LENGTH)]


class Condition(Strict):
    """A yes/no question about a picture, and the answer that counts."""

    question: _Text = Field(description="1 to 4000 characters")
    preset: str | None = None
    looks_for: Annotated[_Text, AfterValidator(lambda text: PRESETS.get(text, text))] | None = Field(
        None, description="1 to 4000 characters"
    )
    negate: bool = False
    threshold: Number | None = Field(None, gt=0, lt=1, description="in (0, 1)")
    zone: ZoneName | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or (preset := values.get("preset")) is None:
            return values
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}")
        if values.get("question", PRESETS[preset]) != PRESETS[preset]:
            raise ValueError("give a question or a preset, not both")
        default_name = {"name": preset} if "name" in cls.model_fields else {}
        return default_name | values | {"question": PRESETS[preset]}

    @property
    def raises_at(self) -> float:
        """Its own threshold, whatever it may have learned."""
        return self.threshold or RAISE_AT

    @property
    def plain_question(self) -> str:
        """What the model is asked."""
        return self.looks_for or self.question


def _members(given: Any) -> tuple[str | Condition, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str | dict | Condition) for each in given):
        raise ValueError("must be a list of other watches' names, or of tables with a question or a preset")
    if len(given) > limits.CONDITIONS:
        raise ValueError(f"is limited to {limits.CONDITIONS} conditions")
    return tuple(validate(Condition, each) if isinstance(each, dict) else each for each in given)


def _title_of(members: Sequence[str | Condition]) -> str:
    titles = (each if isinstance(each, str) else "not " * each.negate + each.question for each in members)
    return " and ".join(titles)[: limits.QUESTION_LENGTH]


def _question_of(schema: AnswerSchema) -> str:
    root = schema.expanded
    if isinstance(description := root.get("description"), str) and description.strip():
        return description.strip()[: limits.QUESTION_LENGTH]
    fields = ", ".join(sorted(root.get("properties", ())))
    return f"What does the picture show{': ' * bool(fields)}{fields}?"[: limits.QUESTION_LENGTH]


class Watch(Condition):
    """A standing question about a camera: when it raises an alert, and where that goes."""

    also: Annotated[tuple[str | Condition, ...], BeforeValidator(_members)] = Field((), alias="all")
    name: str | None = Field(None, pattern=r"^\S[^\n]*$", max_length=128, description="1 to 128 characters on a line")
    cooldown: Seconds = Field(10, ge=0, description="0s or more")
    least_s: Seconds = Field(0, alias="for", ge=0, le=86400, description="from 0s to 1d")
    schedule: ScheduleText | None = None
    choices: Annotated[tuple[_Choice, ...], AfterValidator(_choices)] = ()
    answer_schema: SchemaSetting | None = Field(None, alias="schema")
    webhook: Annotated[WebUrl | None, Trait.ADDRESS] = None
    webhook_headers: _Headers = ()
    webhook_secret: Secret | None = None
    notify: Annotated[SinkAddresses, Trait.ADDRESS] = ()
    confirm: Annotated[WebUrl | None, Trait.ADDRESS] = None
    confirm_model: str | None = Field(None, max_length=200, description="at most 200 characters")
    confirm_key: Secret | None = None
    share_for: Seconds | None = Field(None, ge=60, le=limits.LINK_S, description="from 1m to 30d")
    tags: Tags = ()
    health: bool = True
    armed: bool = True
    snooze_until: Moment | None = None

    @model_validator(mode="before")
    @classmethod
    def _implied_question(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("all") and not values.keys() & {"question", "preset"}:
            return values | {"question": _title_of(_members(values["all"]))}
        if isinstance(values, dict) and values.get("schema") is not None and not values.keys() & {"question", "preset"}:
            return values | {"question": _question_of(AnswerSchema.of(values["schema"]))}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        kind = "choices" if self.choices else "a schema"
        if self.choices and self.answer_schema:
            raise ValueError("give choices or a schema, not both")
        if self.reports_values and self.threshold is not None:
            raise ValueError(f"a watch with {kind} has no threshold")
        if self.reports_values and self.confirm:
            raise ValueError(f"a watch with {kind} raises nothing to confirm")
        if self.reports_values and (self.negate or self.also or self.looks_for):
            raise ValueError(f"negate, all and looks_for go with a yes/no question, and not with {kind}")
        if (self.negate or self.looks_for) and not self.has_own_question:
            raise ValueError("negate and looks_for need a question or a preset")
        return self

    @property
    def reports_values(self) -> bool:
        """Each change of its answer is an alert, and it is never raised."""
        return bool(self.choices or self.answer_schema)

    @property
    def has_own_question(self) -> bool:
        """Without one, it is only `all` of some others, and their names stand for its question."""
        return not self.also or self.question != _title_of(self.also)

    @property
    def scored_as(self) -> dict[str, Any]:
        """What its stored scores go by, as `Reader.scores` takes it."""
        conditions = {"negate": self.negate, "all": self.rules.get("all", ())}
        schema = {"schema": self.answer_schema.as_given} if self.answer_schema else {}
        return {"question": self.question, "zone": self.zone, "choices": self.choices} | conditions | schema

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
