"""The types that settings are made of, and their errors. A field's `description` is what an error says is allowed."""

import os
import re
import time
from datetime import UTC, date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from stillskip import limits, redact
from stillskip.config.traits import Trait, has_trait
from stillskip.errors import ConfigError, SettingError
from stillskip.regions import Region
from stillskip.units import NS, parse_duration, parse_time


class _Size(ByteSize):
    """A size in bytes, such as `256MB` or `2Gi`."""

    # Unanchored, "1,5GB" would be read as one byte.
    byte_string_re = re.compile(rf"{ByteSize.byte_string_pattern}\s*$", re.IGNORECASE)
    byte_sizes = ByteSize.byte_sizes | {f"{unit}i": ByteSize.byte_sizes[f"{unit}ib"] for unit in "kmgt"}


_SIZE = TypeAdapter(_Size)


def _size(value: Any) -> Any:
    try:
        return int(_SIZE.validate_python(value)) if isinstance(value, str) else value
    except ValidationError:
        raise ValueError(f"{value!r} is not a size such as 256MB or 2GiB") from None


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _moment(value: Any) -> datetime:
    """In UTC. It must name its day, or else a reload would move it."""
    text = value.isoformat() if isinstance(value, date) else value
    if not isinstance(text, str):
        raise ValueError("must be a date and time, such as 2026-03-01 22:00")
    now_ns = time.time_ns()
    if (time_ns := parse_time(text, now_ns)) != parse_time(text, now_ns + 400 * 86401 * NS):
        raise ValueError("must have its date, such as 2026-03-01 22:00")
    if not 0 < time_ns < 2**62:
        raise ValueError("must be between 1970 and 2100")
    return datetime.fromtimestamp(time_ns / NS, UTC)


def _region(region: Region) -> Region:
    left, top, right, bottom = region
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("must be [left, top, right, bottom] as shares of the picture, from 0 to 1")
    return region


def _zone_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,31}", limits.marks_as_dashes(name)):
        raise ValueError("a zone's name must be 1 to 32 letters, digits, '_' or '-', with no space, as in front-door")
    return name


def _secret(secret: SecretStr) -> SecretStr:
    redact.remember(secret.get_secret_value())
    return secret


def _web_url(url: SecretStr) -> SecretStr:
    parsed = redact.Url.parse(url.get_secret_value())
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("must be an http:// or https:// URL")
    return url


def _sink(address: SecretStr) -> SecretStr:
    text = address.get_secret_value()
    if text != "mqtt" and not re.fullmatch(r"[a-zA-Z][\w+.-]*://[^\x00-\x1f]*", text):
        raise ValueError("must be addresses such as ntfy://HOST/TOPIC or https://HOST/PATH")
    redact.remember(None if text == "mqtt" else text)
    return _web_url(address) if text.startswith("http") else address


ADDRESS = r"^(off|(\[[\w:.]+\]|[\w.-]+):\d{1,5})$"
Number = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Seconds = Annotated[Number, BeforeValidator(lambda v: parse_duration(v) if isinstance(v, str) else v)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
Bytes = Annotated[Whole, BeforeValidator(_size)]
CheckedRegion = Annotated[Region, AfterValidator(_region)]
ZoneName = Annotated[str, AfterValidator(_zone_name)]
Regions = Annotated[tuple[CheckedRegion, ...], Field(max_length=limits.REGIONS)]
Secret = Annotated[SecretStr, AfterValidator(_secret)]
WebUrl = Annotated[SecretStr, AfterValidator(_web_url)]
SinkAddresses = Annotated[
    tuple[Annotated[SecretStr, AfterValidator(_sink)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=limits.SINKS),
]


class Strict(BaseModel):
    """The base of all settings: frozen, and refusing unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def read_secret(key: str, value: SecretStr | None, file: Path | None, variable: str | None = None) -> str | None:
    """A secret from wherever it was put. Relative files are systemd credentials when there are any."""
    secret = value.get_secret_value() if value is not None else None
    if variable is not None and (secret := os.environ.get(variable)) is None:
        raise ConfigError(f"{key}_env: the variable that it names is not set")
    if file is not None:
        path = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""), file)
        try:
            secret = path.read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "not UTF-8")
            if isinstance(error, FileNotFoundError) and not path.is_absolute():
                under_systemd = "CREDENTIALS_DIRECTORY" in os.environ
                cure = "restart the service" if under_systemd else "run this under systemd-run with LoadCredential"
                reason += f"; if it is a systemd credential, {cure}"
            raise ConfigError(f"{key}_file: cannot read {file}: {reason}") from None
    if secret == "" and key != "password":
        raise ConfigError(f"{key} is empty")
    redact.remember(secret)
    return secret


Model = TypeVar("Model", bound=Strict)


def _fields(kind: Any) -> dict[str, Any]:
    """By the names that users write."""
    return {field.alias or name: field for name, field in getattr(kind, "model_fields", {}).items()}


def validate(kind: type[Model], values: dict[str, Any], where: str = "") -> Model:
    """Builds `kind`, or raises one line that names the first bad key and what it allows."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key = where + ".".join(str(part)[:60] for part in problem["loc"])
    fields = _fields(kind)
    for name in names[:-1]:  # a list of tables, such as `watch`
        fields = _fields(get_args(fields[name].annotation)[0]) if name in fields else {}
    if problem["type"] == "extra_forbidden":
        near = get_close_matches(names[-1], fields, 1)
        raise ConfigError(f"unknown setting {key}" + (f"; did you mean {near[0]}?" if near else ""))
    setting = next((name for name in names if name != "watch"), "")
    if problem["type"] == "missing":
        raise SettingError(setting, "is required", f"{key} is required")
    if problem["type"] == "value_error":
        cause = problem["ctx"]["error"]
        about = (cause.setting, cause.problem) if isinstance(cause, SettingError) else (setting, str(cause))
        raise SettingError(*about, f"{key.rstrip('.')}: {cause}".removeprefix(": "))
    field = fields.get(names[-1]) if names else None
    rule = (
        f" must be {field.description}"
        if field and field.description
        else f": {problem['msg'].replace('Input should', 'must')}"
    )
    may_quote = field and not has_trait(field, Trait.SECRET) and not has_trait(field, Trait.CREDENTIAL)
    plain = may_quote and isinstance(problem["input"], str | int | float)
    got = f", got {redact.scrub(repr(problem['input']))[:60]}" if plain else ""
    raise SettingError(setting, rule.lstrip(": "), key + rule + got)
